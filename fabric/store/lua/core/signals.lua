-- signals: named news for an open task, such as a receipt or an answer. The first of each name wins.
--
--   signals:ID    a task's signals by name, until it ends
--
-- `listeners` are the task's open waits. Each is a subtask, addressed to the name that it waits for.

local SCHEME = 'signal:'

local function key_of(task)
  return prefix .. 'signals:' .. task.id
end

function signals.body(task, name)
  return task.signalled and call('HGET', key_of(task), name)
end

-- Once a `decisive` wait has ended, its task runs whatever else it waits for: a timer, or its turn in a mailbox.
function signals.end_wait(wait, body)
  if wait.ended then return end
  tasks.finish(wait, nil, body)
  if not wait.decisive then return end
  local task = load_task(wait.parent)
  task.decided = true
  save(task)
  signals.rouse(task)
end

function signals.rouse(task)
  if not task.decided or task.ended or task.host or task.listed then return end
  tasks.clear_timer(task)
  mailbox.leave(task)
  ready.add(task)
end

-- Ends the waits for `address` with `body`, and forgets all that have ended.
local function wake(task, address, body)
  local waits, others = task.listeners or {}, {}
  for _, id in ipairs(waits) do
    local wait = load_task(id)
    if wait.to == address then signals.end_wait(wait, body) end
    if not wait.ended then others[#others + 1] = id end
  end
  task.listeners = others[1] and others or nil
  save(task)
end

-- Returns whether it was the first of its name to an open task.
function signals.send(task, name, body)
  if task.ended or call('HSETNX', key_of(task), name, body) == 0 then return false end
  memory.count(#body)
  task.signalled = true
  wake(task, SCHEME .. name, body)
  return true
end

-- A wait whose time runs out ends with no body.
function signals.listen(task, wait, due)
  local body = signals.body(task, string.sub(wait.to, #SCHEME + 1))
  if body then return signals.end_wait(wait, body) end
  wait.size = nil
  if due and due <= now then return signals.end_wait(wait) end
  wake(task)
  task.listeners = task.listeners or {}
  table.insert(task.listeners, wait.id)
  if due then tasks.set_timer(wait, 'waiting', due) else wait.state, wait.since = 'waiting', now end
end

function signals.forget(task)
  if task.signalled then call('UNLINK', key_of(task)) end
  task.signalled, task.listeners = nil, nil
end
