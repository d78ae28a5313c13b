-- notices: what a tick tells other processes, as one message each, in the order it happened.
-- A notice only repeats what is stored: whoever may have missed one asks again.

-- Redis disconnects a subscriber whose buffer grows, so larger bodies are fetched by id.
local INLINE_TOTAL = 1048576
local MANY_LISTENERS, REGULAR_SWEEP = 16, 1500

local outbox, inlined, soonest
resets[#resets + 1] = function() outbox, inlined, soonest = {}, {}, nil end

-- A cluster copies an ordinary message to every node, and a shard's message only to that shard.
local PUBLISH, NUMSUB = 'PUBLISH', 'NUMSUB'
if string.find(redis_call('INFO', 'cluster'), 'cluster_enabled:1', 1, true) then
  PUBLISH, NUMSUB = 'SPUBLISH', 'SHARDNUMSUB'
end

-- confirm: nothing. Once replicas have this batch, they have what earlier notices told of. Replies: 0.
function queries.confirm()
  return 0
end

function notices.send(process, notice)
  local waiting = outbox[process]
  if waiting then waiting[#waiting + 1] = notice else outbox[process] = {notice} end
end

-- Whether `size` more bytes of bodies may travel in this tick's message to `process`.
function notices.has_room(process, size)
  local total = (inlined[process] or 0) + size
  if size > LARGE_BODY or total > INLINE_TOTAL then return false end
  inlined[process] = total
  return true
end

-- The caller sweeps at `due`, so that a short timer does not wait for the next regular sweep.
function notices.sweep_at(due)
  if not soonest or due < soonest then soonest = due end
end

function notices.is_listening(process)
  return call('PUBSUB', NUMSUB, prefix .. 'inbox:' .. process)[2] > 0
end

-- Add the caller to the list of processes in `task[field]`.
function notices.enlist(task, field)
  local listeners = task[field] or {}
  for _, process in ipairs(listeners) do
    if process == caller then return end
  end
  if #listeners >= MANY_LISTENERS then
    local alive = {}
    for _, process in ipairs(listeners) do
      if notices.is_listening(process) then alive[#alive + 1] = process end
    end
    listeners = alive
  end
  listeners[#listeners + 1] = caller
  task[field] = listeners
  save(task)
end

-- One process's promise to sweep spares the others. Should it die, their regular sweeps step in.
function notices.plan_sweep()
  if not soonest or soonest > now + REGULAR_SWEEP then return end
  if soonest > now then
    if meta.planned and meta.planned > now and meta.planned <= soonest then return end
    meta.planned, meta.planner, meta_changed = soonest, caller, true
  end
  notices.send(caller, {'sweep', math.max(soonest - now, 0)})
end

function notices.publish()
  for process, waiting in pairs(outbox) do call(PUBLISH, prefix .. 'inbox:' .. process, encode(waiting)) end
end
