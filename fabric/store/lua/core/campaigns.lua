-- campaigns: a task to an audience, and the count of its sends. Each send is a root task with `campaign` and `member`.
--
--   campaigns                    each campaign's record, in the form of Record; it outlasts its task
--   campaign-order, campaign-order:OWNER    their ids by age
--   campaign-sending:ID, campaign-held:ID   the open sends in its window, and those set aside
--   campaign-returned:ID         a bit for each row whose send a pause took back; all are before the record's `furthest`
--   campaign-message:FIRST       what it says
--   campaign-reached:FIRST       a bit for each row of the snapshot, set once that member may have the message
--   campaign-expiry              each FIRST that is over, by when it is deleted
--   campaign-erasures            the tombstones still to be taken out of snapshots, by when each was erased
--
-- A campaign and its reruns share the snapshot and the keys of the FIRST, whose record names the `latest`.

local CAMPAIGNS, WEEK, TIDY_AGAIN, SAMPLED_FAILURES = 'system:campaigns', 7 * 86400000, 3600000, 10
local OUTCOMES = {dropped = 'dropped', duplicate = 'dropped', superseded = 'dropped', unknown = 'unknown'}

local known
resets[#resets + 1] = function() known = nil end

function campaigns.key(name, id)
  return prefix .. 'campaign-' .. name .. (id and ':' .. id or '')
end

function campaigns.load(id)
  known = known or {}
  if not known[id] then
    local packed = call('HGET', prefix .. 'campaigns', id)
    known[id] = packed and decode(packed)
  end
  return known[id]
end

function campaigns.save(record)
  call('HSET', prefix .. 'campaigns', record.id, encode(record))
end

function campaigns.forget(record)
  known[record.id] = nil
  call('HDEL', prefix .. 'campaigns', record.id)
  call('ZREM', campaigns.key('order'), record.id)
  if record.owner then call('ZREM', campaigns.key('order', record.owner), record.id) end
end

function campaigns.tidy_by(due)
  meta.tidy_at, meta_changed = math.min(meta.tidy_at or due, due), true
  notices.sweep_at(due)
end

function campaigns.start_tidying()
  -- A tidying that ends well plans the next itself.
  meta.tidy_at, meta_changed = now + TIDY_AGAIN, true
  if not addresses.spec(CAMPAIGNS) then return end
  local id = string.sub(redis.sha1hex(prefix .. CAMPAIGNS .. now .. '/' .. next_seq()), 1, 32)
  local envelope = {kind = 'dispatch', id = id, to = CAMPAIGNS, key = 'tidy', body = 'null'}
  tasks.start(tasks.create(envelope), envelope)
end

-- While a campaign is in this set, people.store keeps the records that it replaces.
function campaigns.set_freezing(id, is_freezing)
  if call(is_freezing and 'SADD' or 'SREM', prefix .. 'freezing', id) == 0 then return end
  meta.freezing, meta_changed = call('EXISTS', prefix .. 'freezing') == 1 or nil, true
  if is_freezing then return end
  call('UNLINK', prefix .. 'earlier:' .. id)
  if call('EXISTS', campaigns.key('erasures')) == 1 then campaigns.tidy_by(now) end
end

-- It runs at once whatever its delay, to freeze its members. `envelope.reruns` is the record of what it follows.
function campaigns.begin(task, envelope, due)
  local earlier = envelope.reruns
  local record = {
    id = task.id, to = task.to, first = task.id, latest = task.id, created = now, as_of = now, due = due, keep = WEEK,
    priority = envelope.priority or 'bulk', sender = task.sender, owner = trees.root(task).owner,
    next = 0, sending = 0, held = 0, counts = {members = 0},
  }
  if earlier then
    for _, name in ipairs({'first', 'as_of', 'keep', 'priority', 'sender', 'snapshot', 'rows', 'title'}) do
      record[name] = earlier[name]
    end
    record.rerun_of, record.latest = earlier.id, nil
    record.counts.members = earlier.rows - call('BITCOUNT', campaigns.key('reached', earlier.first))
  else
    campaigns.set_freezing(task.id, true)
  end
  task.campaign = task.id
  campaigns.save(record)
  call('ZADD', campaigns.key('order'), next_seq(), task.id)
  if record.owner then call('ZADD', campaigns.key('order', record.owner), meta.seq, task.id) end
  mailbox.enter(task)
end

function campaigns.is_drained(record)
  return record.rows and record.next >= record.rows and record.sending + record.held == 0
end

-- Whether its runner has work that no timer is needed for.
function campaigns.is_due(record)
  return campaigns.is_drained(record) or not record.paused and record.refill_at and record.sending <= record.refill_at
end

function campaigns.wake(record)
  local task = load_task(record.id)
  if task then routes.wake(task) end
end

function campaigns.count(record, outcome, change)
  record.counts[outcome] = (record.counts[outcome] or 0) + change
end

function campaigns.admit(record, send)
  record.sending = record.sending + 1
  later('SADD', campaigns.key('sending', record.id), send.id)
end

local function outcome_of(send, record)
  if not send.causes then return OUTCOMES[string.match(records.body(send.id), '"status":"(%a+)"')] or 'sent' end
  local outcome = (send.state == 'cancelled' or record.ended and send.causes[1].reason == 'expired') and 'cancelled' or 'failed'
  if send.carrier then return 'unknown' end
  for _, ledger in pairs(send.ledgers or {}) do
    if ledger.delivered or ledger.sent and not ledger.failures then return 'sent' end
    if ledger.open or ledger.doubt then outcome = 'unknown' end
  end
  return outcome
end

local function return_turn(record, member)
  call('SETBIT', campaigns.key('returned', record.id), member, 1)
  record.furthest, record.next = math.max(record.furthest or 0, record.next), math.min(record.next, member)
  campaigns.save(record)
end

-- Returns whether a failure can do without review: a million of them would fill Redis, and a rerun is their cure.
local function end_send(send, record)
  local outcome, place = outcome_of(send, record), send.set_aside and 'held' or 'sending'
  record[place], send.set_aside, send.counted = record[place] - 1, nil, outcome
  later('SREM', campaigns.key(place, record.id), send.id)
  if send.taken_back then return return_turn(record, send.member) end
  campaigns.count(record, outcome, 1)
  if outcome == 'sent' or outcome == 'unknown' then call('SETBIT', campaigns.key('reached', record.first), send.member, 1) end
  local is_sample = outcome == 'failed' and #(record.failures or {}) < SAMPLED_FAILURES
  if is_sample then record.failures = {send.id, unpack(record.failures or {})} end
  campaigns.save(record)
  if campaigns.is_due(record) then campaigns.wake(record) end
  return not is_sample and outcome ~= 'unknown'
end

function campaigns.stop_sends(record)
  for _, place in ipairs({'sending', 'held'}) do
    if record[place] > 0 then chores.add({job = 'stop_sends', id = record.id, place = place, cursor = '0'}) end
  end
end

function campaigns.note_end(task)
  local record = campaigns.load(task.campaign)
  if not record then return false end
  if task.member then return end_send(task, record) end
  record.ended, record.state, record.waits_for = now, task.state, nil
  campaigns.save(record)
  campaigns.set_freezing(task.id, false)
  if campaigns.load(record.first).latest == task.id then
    call('ZADD', campaigns.key('expiry'), now + record.keep, record.first)
    campaigns.tidy_by(now + record.keep)
  end
  campaigns.stop_sends(record)
  return false
end

function campaigns.note_reopening(task)
  local record = campaigns.load(task.campaign)
  if not record then return end
  if task.member then
    campaigns.count(record, task.counted, -1)
    campaigns.admit(record, task)
  elseif campaigns.load(record.first).latest == task.id then
    record.ended, record.state = nil, nil
    call('ZREM', campaigns.key('expiry'), record.first)
    if not record.snapshot then campaigns.set_freezing(task.id, true) end
  end
  campaigns.save(record)
end

personal.campaigns = {
  erase = function(id)
    if call('EXISTS', prefix .. 'campaigns') == 0 then return end
    call('ZADD', campaigns.key('erasures'), now, people.tombstone(id))
    campaigns.tidy_by(now)
  end,
}
