-- errands: calls to other parties that must follow a change of a task, even if no handler is there to see it.
-- They are tasks at an address of their own, which only an app that speaks A2A has.

local ADDRESS = 'system:a2a'

-- With `keeper`, that task stays stored until the errand is done.
function errands.send(task, body, key, keeper)
  if not addresses.spec(ADDRESS) then return end
  local id = string.sub(redis.sha1hex(task.id .. 'errand' .. next_seq()), 1, 32)
  local envelope = {kind = 'dispatch', id = id, to = ADDRESS, body = body, key = key, trace = not task.linked and task.trace or nil}
  envelope.conversation = task.conversation or task.root or task.id
  local errand = tasks.create(envelope, keeper, false)
  -- It is no request that a rerun of its keeper must make again.
  if keeper then errand.scope = 'errand' end
  tasks.start(errand, envelope)
end

-- A task with a `farewell` is leaving its address: by a handoff, or by its end.
function errands.leave(task)
  if task.state ~= 'done' then errands.send(task, task.farewell) end
  task.farewell = nil
end
