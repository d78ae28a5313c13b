-- chores: jobs of any size, stored and done a chunk at a time by whoever ticks or sweeps next.
-- A job returns how much it did, and whether it has more to do.

local jobs, any_left = {}, false
chores.jobs = jobs
resets[#resets + 1] = function() any_left = false end

function chores.add(chore)
  call('RPUSH', prefix .. 'chores', encode(chore))
  any_left = true
end

function chores.resume()
  any_left = true
end

function jobs.recover(chore)
  return CHUNK / 4, hosts.recover(chore.token, chore.crashed)
end

function jobs.cancel_children(chore)
  local last = math.min(chore.next + CHUNK, chore.count) - 1
  local ids = call('LRANGE', prefix .. 'children:' .. chore.id, chore.next, last)
  for _, id in ipairs(ids) do
    local child = load_task(id)
    if child and child.pinned then
      -- A parent that did not succeed may run again, so it keeps its pins until it is trimmed.
      local parent = load_task(chore.id)
      if parent and parent.state == 'done' then trees.unpin(child) end
    elseif child and child.bound and (child.reopened or 0) <= chore.seq then
      tasks.fail(child, chore.reason, chore.reason == 'expired' and 'its deadline passed' or 'its parent ended')
    end
  end
  chore.next = last + 1
  return #ids + 1, chore.next < chore.count
end

function jobs.rouse(chore)
  local task = load_task(chore.id)
  if task then signals.rouse(task) end
  return 1, false
end

function jobs.serve(chore)
  edit_queue(chore.queue).serving = nil
  return 1, false
end

local function work_off()
  local budget = 2 * CHUNK
  while any_left and budget > 0 do
    local packed = call('LPOP', prefix .. 'chores')
    if not packed then
      any_left = false
    else
      local chore = decode(packed)
      local done, more = jobs[chore.job](chore)
      if more then chores.add(chore) end
      budget = budget - done
    end
  end
end

-- Serving one queue can change another, so go round until each was served once.
local function serve_queues()
  local served, unfinished = {}, {}
  repeat
    local due = {}
    for name, queue in pairs(changed_queues) do
      if not served[name] then due[#due + 1], served[name] = queue, true end
    end
    for _, queue in ipairs(due) do
      if ready.fill(queue) or breaker.divert(queue) then unfinished[#unfinished + 1] = queue end
    end
  until #due == 0
  for _, queue in ipairs(unfinished) do
    if not queue.serving then chores.add({job = 'serve', queue = queue.name}) end
    queue.serving = true
  end
end

-- What follows from a tick's operations.
function chores.finish_tick()
  work_off()
  serve_queues()
  if any_left then notices.sweep_at(now) end
end
