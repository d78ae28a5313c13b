-- breaker: whether an agent or channel is down, and what its queue does meanwhile.
--
-- Down means that it failed several times in a row, or that its last host died and none came back.
-- So is a channel whose quota is used up, or whose provider has asked for a long pause.
-- A queue that is paused, or rests with no replica, is not down.
-- A tripped breaker lets a few probes through after each pause, and one success closes it.

local function watch(queue)
  call('SADD', prefix .. 'ailing', queue.name)
end

function breaker.is_down(queue)
  if queue.paused then return false end
  return queue.tripped and queue.probes == 0 or queue.missing_after ~= nil and queue.missing_after <= now
    or pacing.outage(queue) ~= nil
end

-- Whether no more of its tasks may be claimed now.
function breaker.holds(queue)
  return queue.tripped and queue.probes <= 0 or settings.paces[queue.name] and pacing.holds(queue)
end

function breaker.count_claim(queue, task)
  if queue.tripped then queue.probes = queue.probes - 1 end
  if settings.paces[queue.name] then pacing.promise(queue, task) end
end

function breaker.wake_at(queue, due)
  if queue.wake_at ~= due then watch(queue) end
  queue.wake_at = due
  notices.sweep_at(due)
end

function breaker.is_up(queue)
  return (next(queue.hosts) ~= nil or (queue.resting_until or 0) > now) and not breaker.is_down(queue)
end

function breaker.close(queue)
  queue.failures, queue.last_failed, queue.tripped, queue.probes, queue.probe_at = nil, nil, nil, nil, nil
end

-- One task that keeps failing says little about the others, so it counts once in a row.
function breaker.count_failure(queue, task)
  if queue.last_failed ~= task.id then queue.failures, queue.last_failed = (queue.failures or 0) + 1, task.id end
  if not queue.tripped and queue.failures < settings.breaker_failures then return end
  queue.tripped, queue.probes, queue.probe_at = true, 0, now + settings.breaker_pause
  watch(queue)
  notices.sweep_at(queue.probe_at)
end

-- A probe that ended without saying whether the outage is over makes way for another.
function breaker.return_probe(queue)
  if queue.tripped and queue.probing_since and queue.probing_since + settings.breaker_pause >= queue.probe_at then
    queue.probes = math.min(queue.probes + 1, settings.breaker_probes)
  end
end

function breaker.miss_hosts(queue)
  queue.missing_after = now + settings.lease
  watch(queue)
end

-- An edited queue is served at the end of the tick. One that only waits for its limits is left unwritten.
function breaker.tend()
  for _, name in ipairs(call('SMEMBERS', prefix .. 'ailing')) do
    local queue = load_queue(name)
    if queue.wake_at and queue.wake_at <= now then edit_queue(name).wake_at = nil end
    if queue.wake_at then notices.sweep_at(queue.wake_at) end
    if queue.tripped then
      edit_queue(name)
      if queue.probe_at <= now then
        queue.probes, queue.probing_since, queue.probe_at = settings.breaker_probes, now, now + settings.breaker_pause
      end
      notices.sweep_at(queue.probe_at)
    elseif queue.missing_after then
      edit_queue(name)
    elseif not queue.wake_at then
      call('SREM', prefix .. 'ailing', name)
    end
  end
end

local function why_down(queue, task)
  local ends, why = pacing.outage(queue)
  if not ends then
    local message = queue.tripped and 'it is down after repeated failures' or 'it is down: none of its actors is running'
    return tasks.cause(task, 'error', message)
  end
  local message = why == 'quota' and 'its daily quota is used up' or 'its provider has asked for a pause'
  local cause = tasks.cause(task, 'error', 'throttled: ' .. message)
  cause.kind, cause.retry_after = 'throttled', (ends - now) / 1000
  return cause
end

-- Move a chunk of a down queue's tasks to where else they can go. Returns whether to go on.
function breaker.divert(queue)
  if not breaker.is_down(queue) then return false end
  local key, moved = prefix .. 'movable:' .. queue.name, 0
  for _, id in ipairs(call('ZRANGE', key, 0, CHUNK - 1)) do
    local task = load_task(id)
    if task.has_fallback or handoff.has_somewhere_up(task) then
      ready.remove(task)
      handoff.give_up(task, {why_down(queue, task)})
      moved = moved + 1
    else
      call('ZADD', key, next_seq(), id)
    end
  end
  return moved > 0
end
