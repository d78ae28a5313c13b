-- deadlock: a task waits for the subtasks it awaits, and a queued task for the holder of its key.
-- Each new wait is followed for a bounded number of steps; if it leads back, the awaited task fails.

local MOST_STEPS = 4 * CHUNK

local function label(task)
  return task.key and string.format('%s[%s]', task.to, task.key) or task.to
end

-- The tasks that wait on `task` through awaits alone, nearest first, if any of them holds a key.
local function waiters_with_a_key(task)
  local line, holds_key = {}, false
  local waiter = load_task(task.parent)
  while waiter and not waiter.ended do
    line[#line + 1] = waiter
    line[waiter.id] = #line
    holds_key = holds_key or waiter.place == 'first'
    waiter = waiter.awaited and load_task(waiter.parent)
  end
  return holds_key and line
end

local function describe(line, last, came_from)
  local names, step = {}, came_from[last.id]
  while step do
    table.insert(names, 1, label(step))
    step = came_from[step.id]
  end
  for place = 1, line[last.id] do table.insert(names, 1, label(line[place])) end
  return 'these tasks wait for each other: ' .. table.concat(names, ' -> ') .. ', whose key the first holds'
end

function deadlock.check(task)
  local line = task.awaited and (task.place == 'behind' or task.open) and waiters_with_a_key(task)
  if not line then return end
  local frontier, came_from, steps = {task}, {[task.id] = false}, 0
  for _, current in ipairs(frontier) do
    local awaited = {}
    if current.place == 'behind' then
      awaited[1] = mailbox.holder(current)
    elseif current.open and steps < MOST_STEPS then
      for _, id in ipairs(call('LRANGE', prefix .. 'children:' .. current.id, steps - MOST_STEPS, -1)) do
        local child = load_task(id)
        if child and child.awaited then awaited[#awaited + 1] = child end
        steps = steps + 1
      end
    end
    for _, other in ipairs(awaited) do
      if came_from[other.id] == nil and not other.ended then
        came_from[other.id] = current
        if line[other.id] then return tasks.fail(task, 'deadlock', describe(line, other, came_from)) end
        frontier[#frontier + 1] = other
      end
    end
  end
end
