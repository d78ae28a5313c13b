-- A channel's recurring jobs. Any process may try one, and a lease lets one at a time through.
--
--   upkeep             CHANNEL/JOB to {due, owner, lease, cursor, ran, error}
--   unread:CHANNEL     authentic callbacks that could not be read, by digest; unread-order:CHANNEL has them by age
--   nonce:CHANNEL/N    the digest of the body that came under a signature which does not cover it

local LEASE, PAGE, NONCES_FOR = 30000, 100, 2 * 3600000
-- No longer than repeats are recognized, since a replay repeats the items that could be read.
local MOST_UNREAD, MOST_UNREAD_BYTES, UNREAD_FOR = 100, 10000000, 4 * 86400000

local function load_job(channel, job)
  local packed = call('HGET', prefix .. 'upkeep', channel .. '/' .. job)
  return packed and decode(packed) or {}
end

local function save_job(channel, job, state)
  call('HSET', prefix .. 'upkeep', channel .. '/' .. job, encode(state))
end

local function due_of(channel, job, state)
  local due = state.due or job ~= 'replay' and now
  if job == 'status' then
    local first = tonumber(call('ZRANGE', trails.awaited_key(channel), 0, 0, 'WITHSCORES')[2])
    due = first and math.max(first, state.due or 0)
  end
  -- To pause a channel is to leave its provider alone.
  if job ~= 'replay' and load_queue('channel:' .. channel).paused then return nil end
  return due and math.max(due, state.lease or 0)
end

-- jobs_due: Replies: for each {channel, job}, the milliseconds until it may run | false.
function queries.jobs_due(jobs)
  local waits = {}
  for place, named in ipairs(jobs) do
    local due = due_of(named[1], named[2], load_job(named[1], named[2]))
    waits[place] = due and math.max(due - now, 0) or false
  end
  return waits
end

-- take_job: Replies: a table in the form of Turn | false, if it is not due or is someone else's.
function ops.take_job(channel, job, owner)
  local state = load_job(channel, job)
  local due = due_of(channel, job, state)
  if not due or due > now then return false end
  state.owner, state.lease = owner, now + LEASE
  save_job(channel, job, state)
  return {now = now, cursor = state.cursor}
end

-- hold_job: renew the lease, and store a cursor if one is given. Replies: whether the job is still the owner's.
function ops.hold_job(channel, job, owner, cursor)
  local state = load_job(channel, job)
  if state.owner ~= owner then return false end
  state.lease, state.cursor = now + LEASE, cursor or state.cursor
  save_job(channel, job, state)
  return true
end

-- end_job: with no `ending`, the job was cut short and stays due. Replies: 0.
function ops.end_job(channel, job, owner, ending)
  local state = load_job(channel, job)
  if state.owner ~= owner then return 0 end
  state.owner, state.lease = nil, nil
  if ending then state.ran, state.error, state.due = now, ending.error, ending.pause and now + ending.pause end
  save_job(channel, job, state)
  return 0
end

-- request_job: make it due. Replies: 0.
function ops.request_job(channel, job)
  local state = load_job(channel, job)
  state.due = now
  save_job(channel, job, state)
  return 0
end

local function awaited(id, channel)
  local trail = trails.find(id, channel)
  if not trail then return {id = id} end
  return {id = id, state = trail.state, at = trail.at, provider_id = trail.provider_id, address = (trail.follow or {}).address}
end

-- trail: Replies: a table in the form of Awaited.
function queries.trail(channel, id)
  return awaited(id, channel)
end

-- awaited_now: a page of the deliveries that are due for another look.
function queries.awaited_now(channel)
  local page = call('ZRANGE', trails.awaited_key(channel), '-inf', now, 'BYSCORE', 'LIMIT', 0, PAGE)
  for place, id in ipairs(page) do page[place] = awaited(id, channel) end
  return page
end

-- looked_at: plan the next look at each, or time it out. Replies: whether that raised an alert that is news.
function ops.looked_at(channel, ids, alert)
  local is_news = false
  for _, id in ipairs(ids) do
    local keeper = trails.look_again(id, channel)
    if keeper and alerts.raise(keeper, alert) then is_news = true end
  end
  return is_news
end

-- quota_count: Replies: our count of the sends of the day that ends then.
function queries.quota_count(channel, day_ends)
  local queue = load_queue('channel:' .. channel)
  return queue.quota_ends == day_ends and queue.quota_used or 0
end

-- correct_quota: add to that count, so that the sends made while the provider was asked stay counted. Replies: 0.
function ops.correct_quota(channel, day_ends, change)
  local queue = edit_queue('channel:' .. channel)
  if day_ends <= now then return 0 end
  queue.quota_used, queue.quota_ends = math.max(queries.quota_count(channel, day_ends) + change, 0), day_ends
  return 0
end

local function unread_keys(channel)
  return prefix .. 'unread:' .. channel, prefix .. 'unread-order:' .. channel
end

-- drop_unread: Replies: 0.
function ops.drop_unread(channel, digest)
  local items, order = unread_keys(channel)
  call('HDEL', items, digest)
  call('ZREM', order, digest)
  return 0
end

-- keep_unread: past the limits, the oldest go. A repeat only replaces what was stored. Replies: 0.
function ops.keep_unread(channel, digest, body)
  local items, order = unread_keys(channel)
  memory.count(#body)
  call('HSET', items, digest, body)
  call('ZADD', order, 'NX', now, digest)
  local bytes = 0
  for place, kept in ipairs(call('ZRANGE', order, 0, -1, 'REV')) do
    bytes = bytes + call('HSTRLEN', items, kept)
    local is_old = call('ZSCORE', order, kept) + UNREAD_FOR < now
    if is_old or place > MOST_UNREAD or bytes > MOST_UNREAD_BYTES then ops.drop_unread(channel, kept) end
  end
  call('PEXPIRE', items, UNREAD_FOR)
  call('PEXPIRE', order, UNREAD_FOR)
  return 0
end

-- unread: Replies: {{digest, body}...}, the oldest first.
function queries.unread(channel)
  local items, order = unread_keys(channel)
  local kept = call('ZRANGE', order, now - UNREAD_FOR, '+inf', 'BYSCORE')
  for place, digest in ipairs(kept) do kept[place] = {digest, call('HGET', items, digest)} end
  return kept
end

-- channel_upkeep: Replies: a table in the form of Standing.
function queries.channel_upkeep(channel, names)
  local jobs, _, order = {}, unread_keys(channel)
  for _, job in ipairs(names) do
    local state = load_job(channel, job)
    if state.ran or state.due then jobs[#jobs + 1] = {name = job, ran = state.ran, due = state.due, error = state.error} end
  end
  local unread = call('ZCOUNT', order, now - UNREAD_FOR, '+inf')
  return {jobs = jobs, awaited = call('ZCARD', trails.awaited_key(channel)), unread = unread}
end

-- bind_nonce: Replies: whether this is the digest of the first body that came with it.
function ops.bind_nonce(channel, nonce, digest)
  local key = prefix .. 'nonce:' .. channel .. '/' .. nonce
  call('SET', key, digest, 'NX', 'PX', NONCES_FOR)
  return call('GET', key) == digest
end
