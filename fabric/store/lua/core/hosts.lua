-- hosts: one lease for each, the fence that it gives, and what becomes of its tasks when it ends.

-- The task, if the caller still has its lease and this very claim on it.
function hosts.held(id, run)
  local task = load_task(id)
  if task and task.host == caller and task.run == run then
    return load_queue(addresses.queue_name(task.to)).hosts[caller] and task
  end
end

-- The same, and only while the task is open: the fence on everything a handler writes.
function hosts.fenced(id, run)
  local task = hosts.held(id, run)
  return task and not task.ended and task
end

function hosts.drop(task)
  local host = edit_queue(addresses.queue_name(task.to)).hosts[task.host]
  if host then host.held = host.held - 1 end
  later('SREM', prefix .. 'held:' .. task.host, task.id)
  task.host = nil
  if task.alone then task.alone = nil end
  if task.promised then pacing.end_promise(task) end
  save(task)
  if task.ended then
    tasks.vacate(task)
  elseif task.decided then
    -- Its handler may be letting go to wait for something else, without having heard.
    chores.add({job = 'rouse', id = task.id})
  end
end

-- Only a crash with no other handler executing can be blamed on a task.
local function count_crash(task, was_alone)
  local cause = tasks.cause(task, 'crashed', 'its actor died or fell silent')
  task.crashes, task.solo_crashes = (task.crashes or 0) + 1, (task.solo_crashes or 0) + (was_alone and 1 or 0)
  local spec = addresses.spec(task.to)
  if spec and task.solo_crashes >= spec.attempts then
    cause.message = 'its actor died each time that it ran alone'
    return handoff.give_up(task, {cause})
  end
  events.append(task, {kind = 'retry', causes = {cause}})
  task.attempt = (task.attempt or 1) + 1
  ready.add(task)
end

-- Returns whether tasks may be left.
function hosts.recover(token, crashed)
  local ids = call('SPOP', prefix .. 'held:' .. token, CHUNK)
  for _, id in ipairs(ids) do
    local task = load_task(id)
    local was_alone = task.alone
    if crashed then hosts.lose_run(token, task) end
    hosts.drop(task)
    if not task.ended then
      if crashed then count_crash(task, was_alone) else ready.add(task) end
    end
  end
  if #ids == CHUNK then return true end
  if crashed then return hosts.lose_spans(token) end
  -- A host that stops exports its own.
  call('UNLINK', prefix .. 'spans:' .. token)
  return false
end

function hosts.evict(token, crashed)
  local packed = call('HGET', prefix .. 'hosts', token)
  if not packed then return end
  local heartbeat = decode(packed)
  local queue = edit_queue(heartbeat.queue)
  hosts.keep_tally(heartbeat, crashed)
  call('HDEL', prefix .. 'hosts', token)
  call('ZREM', prefix .. 'leases', token)
  queue.hosts[token] = nil
  if crashed and not next(queue.hosts) then breaker.miss_hosts(queue) end
  chores.add({job = 'recover', token = token, crashed = crashed})
end

-- After a silence (Redis was down, or its clock jumped) no host could have renewed: give them one period.
function hosts.pulse()
  local silence = math.abs(now - meta.pulse)
  if silence > settings.lease / 2 then meta.grace = now + settings.lease end
  if silence > settings.lease / 10 then meta.pulse, meta_changed = now, true end
end

function hosts.reap()
  if meta.grace > now then return end
  for _, token in ipairs(call('ZRANGE', prefix .. 'leases', '-inf', now, 'BYSCORE', 'LIMIT', 0, CHUNK)) do
    hosts.evict(token, true)
  end
end
