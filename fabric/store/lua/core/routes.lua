-- routes: what the router keeps about a person's mail. Its rules are in Python, so most of it is opaque here.
--
--   ledger:PERSON    their recent sends and storms, after a version of fixed length
--   said:PERSON      fingerprints of what they were told, scored by when each may be repeated
--
-- A person has two mailboxes for each priority. Mail arrives in the first, and what must wait moves to the second
-- (`on_hold`), so cancellation and expiry keep both in order as they do any other. While there is mail on hold, a
-- notice joins it. A question instead keeps the first mailbox and `hurries` it, until it has gone or must wait on.
--
-- Of a task: `route`, the router's notes; `send_from`, where its send in progress is among its children; `said`, the
-- fingerprints of that send; `digest`, that send's number if it carries others, each of which has a `carrier`;
-- `arm`, its person's in the routing experiment; `past_route`, the notes with which it ended.

routes.VERSION = 8

function routes.key(name, task)
  return prefix .. name .. ':' .. string.sub(task.to, #'person:' + 1)
end

-- The holder of the other of the two mailboxes.
function routes.counterpart(task)
  local name = addresses.mailbox_name({to = task.to, priority = task.priority, on_hold = not task.on_hold})
  local id = call('HGET', prefix .. 'holders', name)
  return id and load_task(id)
end

function routes.wake(task)
  if task.state ~= 'waiting' then return end
  tasks.clear_timer(task)
  ready.add(task)
end

-- `task` was the last on hold.
function routes.drained(task)
  local waiter = routes.counterpart(task)
  if waiter and waiter.hurries then routes.wake(waiter) end
end

function routes.unsay(task)
  for _, fingerprint in ipairs(task.said or {}) do later('ZREM', routes.key('said', task), fingerprint) end
end

-- The subtask that carries the task's send in progress, if it was stored.
function routes.send_of(task)
  local ids = task.send_from and task.children and call('LRANGE', prefix .. 'children:' .. task.id, task.send_from, -1)
  for _, id in ipairs(ids or {}) do
    local child = load_task(id)
    if child and child.has_fallback then return child end
  end
end

-- At the end of a task or of its visit. What was never sent may be said again.
function routes.forget(task, has_failed)
  if has_failed and task.said then
    local send = routes.send_of(task)
    if not (send and send.state == 'done') then routes.unsay(task) end
  end
  -- Only a message that ends well has its decisions in its result.
  if task.ended and not task.hop and (has_failed or task.has_asked) then task.past_route = task.route end
  task.route = nil
  if task.said then task.said = nil end
  if task.charge then task.charge = nil end
  if not task.digest then task.send_from = nil end
  if task.hurries or task.passes or task.carrier then task.hurries, task.passes, task.carrier = nil, nil, nil end
end

personal.routing = {
  export = function(id)
    local ledger = call('GET', prefix .. 'ledger:' .. id)
    return ledger and string.sub(ledger, routes.VERSION + 1) or nil
  end,
  erase = function(id)
    call('UNLINK', prefix .. 'ledger:' .. id)
    call('UNLINK', prefix .. 'said:' .. id)
  end,
}
