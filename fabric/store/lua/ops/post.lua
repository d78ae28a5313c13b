-- post: accept a dispatch from outside. With `watch`, the caller is told of its end.
-- Replies: 0 | the id of the task that holds its idempotency key | a refusal (nothing written).
-- `excused` bytes of memory do not count against it.
function ops.post(envelope, watch, body, excused)
  envelope.body = body or envelope.body
  local refusal, earlier_id = tasks.check(envelope)
  if refusal or earlier_id then return refusal or earlier_id end
  local task = load_task(envelope.id)
  if task then
    if watch then queries.watch(task.id) end
    return 0
  end
  local size = records.size_of(envelope.body) - (excused or 0)
  if memory.is_over(memory.REFUSE_OUTSIDERS, size) then return memory.refusal() end
  task = tasks.create(envelope)
  if watch then task.watchers = {caller} end
  tasks.start(task, envelope)
  return 0
end

-- fire: post a schedule's dispatch for the time `due`, unless that time or a later one was fired.
-- With no envelope, only mark the start of a new schedule. Replies: the latest time fired | a refusal.
function ops.fire(name, due, envelope)
  local last = tonumber(call('HGET', prefix .. 'schedules', name))
  if last and (last >= due or not envelope) then return last end
  local verdict = envelope and ops.post(envelope, false) or 0
  if verdict ~= 0 then return verdict end
  call('HSET', prefix .. 'schedules', name, due)
  return due
end
