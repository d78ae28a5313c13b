-- sweep: do a chunk of what time has made due. Every connected process sweeps, so none is needed.
-- A notice tells the caller when to sweep next. Replies: Redis's time.

local function each_due(name, id_of, handle)
  local key = prefix .. name
  for _, entry in ipairs(call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, CHUNK)) do
    later('ZREM', key, entry)
    local task = load_task(id_of(entry))
    if task and not task.ended then handle(task) end
  end
  local next_due = tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
  if next_due then notices.sweep_at(next_due) end
end

local function on_timer(task)
  task.due, task.timer = nil, nil
  if task.own == 'signal' then
    signals.end_wait(task)
  elseif task.own then
    if task.own == 'forget' then call('HDEL', prefix .. 'state:' .. task.to, task.key) end
    tasks.finish(task)
  elseif task.state == 'scheduled' then
    task.arrived = now
    mailbox.enter(task)
  else
    ready.add(task)
  end
end

function queries.sweep()
  -- A process forgets its plan as it sweeps. If it has come early, it must be told again.
  if meta.planner == caller then meta.planned = nil end
  hosts.pulse()
  hosts.reap()
  each_due('deadlines', tostring, tasks.expire)
  each_due('timers', tasks.id_of_timer, on_timer)
  breaker.tend()
  if meta.tidy_at and meta.tidy_at <= now then campaigns.start_tidying() end
  memory.measure()
  if trees.trim() then notices.sweep_at(now) end
  archive.watch()
  chores.resume()
  return now
end

-- advance: move the app's clock forward, for tests. Leases move with it. Replies: 0.
function ops.advance(milliseconds)
  meta.skew, meta.pulse, meta_changed, now = meta.skew + milliseconds, meta.pulse + milliseconds, true, now + milliseconds
  for _, token in ipairs(call('ZRANGE', prefix .. 'leases', 0, -1)) do
    call('ZINCRBY', prefix .. 'leases', milliseconds, token)
  end
  return 0
end

-- next_due: in how many milliseconds the next timer, deadline or probe is due. Replies: that | false.
function queries.next_due()
  local soonest_due = math.huge
  for _, name in ipairs({'timers', 'deadlines'}) do
    soonest_due = math.min(soonest_due, tonumber(call('ZRANGE', prefix .. name, 0, 0, 'WITHSCORES')[2]) or math.huge)
  end
  for _, name in ipairs(call('SMEMBERS', prefix .. 'ailing')) do
    local queue = load_queue(name)
    soonest_due = math.min(soonest_due, queue.probe_at or math.huge, queue.wake_at or math.huge)
  end
  return soonest_due < math.huge and math.max(soonest_due - now, 0)
end
