-- tick: one batch of operations from one process.
-- Keys: the app's prefix. Args: the process's token, the batch's number, the operations as
-- MessagePack arrays {name, arguments...}. Replies: a MessagePack array with a verdict for each.
--
-- A process repeats a batch until it hears back. The verdicts of the last one are stored, so a
-- repeat writes nothing twice, and an older batch that arrives late does nothing at all.

local REMEMBER_FOR = 86400000

local batch, requests = tonumber(ARGV[2]), {decode(ARGV[3])}
local answered_batch, answered = 0, nil
if stored[3] and batch > 0 then
  local offset
  offset, answered_batch = cmsgpack.unpack_one(stored[3])
  if batch < answered_batch then return encode({}) end
  if batch == answered_batch then answered = select(2, cmsgpack.unpack_one(stored[3], offset)) end
end

local verdicts, kept, wrote = {}, {}, false
for place, request in ipairs(requests) do
  local name = request[1]
  local write, verdict = ops[name], nil
  if write and answered then
    verdict = answered[place]
  elseif settings or name == 'deploy' then
    local ok
    ok, verdict = pcall(write or queries[name], request[2], request[3], request[4], request[5])
    if not ok then verdict = refuse('broken', type(verdict) == 'table' and verdict.err or tostring(verdict)) end
  else
    verdict = refuse('no_app')
  end
  verdicts[place], kept[place], wrote = verdict or false, write and verdict or false, wrote or write ~= nil
end

-- What the operations wrote must be completed, whatever becomes of the rest.
local finished, fault = pcall(chores.finish_tick)
if not finished then redis.log(redis.LOG_WARNING, 'reach-fabric: ' .. tostring(type(fault) == 'table' and fault.err or fault)) end
notices.plan_sweep()
records.write_changes()
if wrote and batch > 0 then call('SET', prefix .. 'answered:' .. caller, encode(batch, kept), 'PX', REMEMBER_FOR) end
notices.publish()
return encode(verdicts)
