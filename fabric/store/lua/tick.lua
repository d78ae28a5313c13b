-- tick: one batch of operations from one process.
-- Keys: the app's prefix. Args: the process's token, the batch's number, the operations as
-- MessagePack arrays {name, arguments...}, then each operation's body or "". Lua hashes every
-- string that it meets, so bodies travel apart to be hashed once. An operation gets its body as a
-- last argument. Replies: a MessagePack array with a verdict for each operation.
--
-- A process repeats a batch until it hears back. The verdicts of the last one are stored, so a
-- repeat writes nothing twice, and an older batch that arrives late does nothing at all.

local REMEMBER_FOR = '86400000'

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
  local last_answer = records.begin_tick(keys[1], args[1])
  local batch, requests, answered = tonumber(args[2]), {decode(args[3])}, nil
  if last_answer and batch > 0 then
    local offset, answered_batch = cmsgpack.unpack_one(last_answer)
    if batch < answered_batch then return encode({}) end
    if batch == answered_batch then answered = select(2, cmsgpack.unpack_one(last_answer, offset)) end
  end

  local verdicts, kept, wrote = {}, {}, false
  for place = 1, #requests do
    local request = requests[place]
    if ops[request[1]] then
      if answered then kept[place] = answered[place] else kept[place] = perform(request, args[3 + place]) end
      verdicts[place], wrote = kept[place], true
    else
      verdicts[place], kept[place] = perform(request, ''), false
    end
  end

  -- What the operations wrote must be completed, whatever becomes of the rest.
  local finished, fault = pcall(chores.finish_tick)
  if not finished then redis.log(redis.LOG_WARNING, 'reach-fabric: ' .. message_of(fault)) end
  notices.plan_sweep()
  records.write_changes()
  if wrote and batch > 0 then call('SET', prefix .. 'answered:' .. caller, encode(batch, kept), 'PX', REMEMBER_FOR) end
  notices.publish()
  return encode(verdicts)
end
