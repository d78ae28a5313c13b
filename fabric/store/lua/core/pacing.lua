-- pacing: how fast a channel may send, by its own limits and by its provider's word.
--
-- A throttled message stays in the ready list, so it holds no slot and `critical` goes first. No more tasks are
-- claimed than there is room for. The turn itself is taken as the send begins, since that is what a provider counts.
--
-- In a channel's queue:
--   promised                   claims that have not yet taken their turn
--   full_at                    when the token bucket is full again
--   quota_used, quota_ends     the day's sends, and the day's end
--   held_since, held_until     a spell of throttling by the provider
--   wake_at                    when the backlog may move again

local SHORTEST_HOLD, FIRST_HOLD = 100, 1000
-- Sums of fractions of a millisecond are inexact.
local ROUNDING = 0.01

local windows
resets[#resets + 1] = function() windows = {} end

-- {window = {most, period}, bucket = {interval, burst}, per_recipient = {window...}, quota, patience}, or nil for an agent.
local function pace_of(queue)
  return settings.paces[queue.name]
end

function pacing.quota_left(queue)
  local pace = pace_of(queue)
  if not (pace and pace.quota) then return nil end
  return math.max(pace.quota - ((queue.quota_ends or 0) > now and queue.quota_used or 0), 0)
end

local function bucket_room(queue, bucket)
  local owed = math.max((queue.full_at or 0) - now - ROUNDING, 0)
  local room = math.floor(bucket.burst - owed / bucket.interval)
  if room > 0 then return room end
  return 0, math.ceil(queue.full_at - (bucket.burst - 1) * bucket.interval)
end

-- How many sends may begin now and, if none, when one may.
function pacing.room(queue)
  local pace, room, due = pace_of(queue), math.huge, now
  if not pace then return room end
  local function within(its_room, its_due)
    room = math.min(room, its_room)
    if its_room == 0 then due = math.max(due, its_due) end
  end
  if (queue.held_until or 0) > now then within(0, queue.held_until) end
  if pace.quota then within(pacing.quota_left(queue), queue.quota_ends) end
  if pace.bucket then within(bucket_room(queue, pace.bucket)) end
  if pace.window then
    windows[queue.name] = windows[queue.name] or {rates.room(queue.name, pace.window.most, pace.window.period)}
    within(unpack(windows[queue.name]))
  end
  return room, room == 0 and due or nil
end

-- Whether the queue's tasks must stay where they are. If only time can change that, a sweep will look again.
function pacing.holds(queue)
  local room, due = pacing.room(queue)
  if due then breaker.wake_at(queue, due) end
  return (queue.promised or 0) >= room
end

function pacing.promise(queue, task)
  local pace = pace_of(queue)
  if pace and (pace.window or pace.bucket or pace.quota) then
    queue.promised, task.promised = (queue.promised or 0) + 1, true
  end
end

function pacing.end_promise(task)
  local queue = edit_queue(task.to)
  queue.promised, task.promised = queue.promised - 1, nil
  save(task)
end

-- Only Python knows time zones, so the first send of a day says when that day ends.
function pacing.needs_day(queue, day_ends)
  local pace = pace_of(queue)
  if not (pace and pace.quota) or (queue.quota_ends or 0) > now then return false end
  if (day_ends or 0) <= now then return true end
  queue.quota_used, queue.quota_ends = 0, day_ends
  return false
end

local function each_recipient_rate(queue, address, visit)
  local pace, name = pace_of(queue), queue.name .. '/' .. redis.sha1hex(address) .. '/'
  for _, window in ipairs(pace and pace.per_recipient or {}) do visit(name .. window.most .. '/' .. window.period, window.most, window.period) end
end

-- For how long a send to this address must wait, if at all. Those that wait line up, so as not to all wake at once.
function pacing.recipient_wait(queue, address)
  local wait
  each_recipient_rate(queue, address, function(name, most, period)
    local _, due = rates.room(name, most, period)
    if due then wait = math.max(wait or 0, due - now, rates.take(name .. '/line', 1, most, period) - now) end
  end)
  return wait
end

function pacing.count_recipient(queue, address)
  each_recipient_rate(queue, address, function(name, most, period) rates.take(name, 1, most, period) end)
end

-- Returns whether there was a turn to take.
function pacing.take_turn(queue)
  if pacing.room(queue) == 0 then return false end
  local pace = pace_of(queue) or {}
  if pace.quota then queue.quota_used = queue.quota_used + 1 end
  if pace.bucket then queue.full_at = math.max(queue.full_at or 0, now) + pace.bucket.interval end
  if pace.window then
    rates.take(queue.name, 1, pace.window.most, pace.window.period)
    windows[queue.name] = nil
  end
  return true
end

-- An outage must not use the quota up with sends that certainly failed.
function pacing.refund(queue, day_ends)
  if day_ends and day_ends == queue.quota_ends then queue.quota_used = math.max(queue.quota_used - 1, 0) end
end

-- The provider asked for a pause. If it named none, each is as long as the spell so far, up to a breaker's.
function pacing.hold(queue, asked)
  local held_until = queue.held_until or 0
  if held_until + 2 * settings.breaker_pause < now then queue.held_since = now end
  if not asked and held_until > now then return end
  local pause = asked or math.min(math.max(now - queue.held_since, FIRST_HOLD), settings.breaker_pause)
  queue.held_until = math.max(held_until, now + math.max(pause, SHORTEST_HOLD))
end

-- A send that was already in flight does not lift a pause.
function pacing.count_success(queue)
  if queue.held_until and queue.held_until <= now then queue.held_since, queue.held_until = nil, nil end
end

-- If the channel will send nothing for longer than is worth waiting: until when, and why.
function pacing.outage(queue)
  if queue.quota_ends and pacing.quota_left(queue) == 0 then return queue.quota_ends, 'quota' end
  local pace = (queue.held_until or 0) > now and pace_of(queue)
  if pace and queue.held_until - queue.held_since > pace.patience then return queue.held_until, 'throttled' end
end

-- Add a channel's figures to its overview. Tasks that wait for a turn need no more replicas.
function pacing.describe(queue, overview)
  local _, due = pacing.room(queue)
  overview.sends, overview.send_seconds, overview.deliveries = queue.sends, queue.send_seconds, queue.deliveries
  overview.quota_left = pacing.quota_left(queue)
  if due then overview.wait, overview.throttled, overview.ready = (due - now) / 1000, overview.ready, 0 end
end
