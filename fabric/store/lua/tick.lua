-- tick: one batch of operations from one process.
-- Keys: the app's prefix. Args: the process's token; the batch's number, or 0 if it only queries,
-- or -1 if it only queries and a WAIT follows, which must cover what it has read;
-- "1" if it was sent before the last was answered; the operations as MessagePack arrays
-- {name, arguments...}; then each operation's body or ""; then, if some of those are the keys of parcels,
-- their places. Lua hashes every string that it meets, so bodies travel apart to be hashed once.
-- An operation gets its body as a last argument.
-- Replies: a MessagePack array with a verdict for each operation.
--
-- A process repeats a batch until it hears back. The verdicts of its last few are stored, so a repeat
-- writes nothing twice, and an older batch that arrives late does nothing at all. They are replicated
-- with the batch's writes, so a promoted replica has both or neither.
--
-- The prefix is never a stored key. While its slot migrates, a cluster therefore redirects every call
-- before it starts, rather than fail it midway at the first key that has left.

local REMEMBER_FOR, ARGS_BEFORE_BODIES = '86400000', 4

local function message_of(fault)
  return type(fault) == 'table' and fault.err or tostring(fault)
end

local function perform(request, body)
  local name = request[1]
  if not settings and name ~= 'deploy' then return refuse('no_app') end
  if body and body ~= '' then request[#request + 1] = body end
  local ok, verdict = pcall(ops[name] or queries[name], request[2], request[3], request[4], request[5], request[6])
  if ok then return verdict or false end
  return refuse('broken', message_of(verdict))
end

return function(keys, args)
  records.begin_tick(keys[1], args[1])
  local batch, follows, requests = tonumber(args[2]), args[3] == '1', {decode(args[4])}
  local memo, slot = prefix .. 'answered:' .. caller, tostring(batch % WINDOW)
  local last, answered = batch > 0 and tonumber(call('HGET', memo, 'last')) or 0, nil
  if batch > 0 then
    if follows and batch > last + 1 then return redis.error_reply('ERR the batch before this one did not run') end
    if batch <= last - WINDOW then return encode({}) end
    if batch <= last then answered = decode(call('HGET', memo, slot)) end
  end
  local places = args[ARGS_BEFORE_BODIES + #requests + 1]
  if places and not parcels.collect(args, ARGS_BEFORE_BODIES, places) then
    return redis.error_reply('ERR a body of this batch was not stored')
  end

  local verdicts, kept = {}, {}
  for place = 1, #requests do
    local request = requests[place]
    if ops[request[1]] then
      if answered then
        kept[place] = answered[place]
      else
        kept[place] = perform(request, args[ARGS_BEFORE_BODIES + place])
      end
      verdicts[place] = kept[place]
    else
      verdicts[place], kept[place] = perform(request, ''), false
    end
  end

  -- What the operations wrote must be completed, whatever becomes of the rest.
  local finished, fault = pcall(chores.finish_tick)
  if not finished then redis.log(redis.LOG_WARNING, 'reach-fabric: ' .. message_of(fault)) end
  notices.plan_sweep()
  records.write_changes()
  parcels.discard_unused()
  if batch > 0 then
    -- A repeat writes too, so that a WAIT after it covers what the first wrote.
    call('HSET', memo, 'last', math.max(batch, last), slot, encode(kept))
    call('PEXPIRE', memo, REMEMBER_FOR)
  elseif batch < 0 then
    call('SET', prefix .. 'witness', '', 'PX', REMEMBER_FOR)
  end
  notices.publish()
  return encode(verdicts)
end
