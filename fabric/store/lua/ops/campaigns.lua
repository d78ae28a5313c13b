-- What callers ask of campaigns, and their tidying. An `owner` of false may see them all.

local MOST_RERUNS, LAST_CHANCE, ERASURES_AT_ONCE = 100, 10000, 20000

local function find(id, owner)
  local record = campaigns.load(id)
  return record and (not owner or record.owner == owner) and record
end

-- campaign: Replies: {the time, its record} | a refusal.
function queries.campaign(id, owner)
  local record = find(id, owner)
  return record and {now, record} or refuse('gone', id)
end

-- campaigns: Replies: {the time, the latest records}.
function queries.campaigns(most, owner)
  local found = call('ZRANGE', campaigns.key('order', owner), 0, most - 1, 'REV')
  for place, id in ipairs(found) do found[place] = campaigns.load(id) end
  return {now, found}
end

-- pause_campaign: a pause takes back the sends that have not gone out. Replies: whether that changed it | a refusal.
function ops.pause_campaign(id, owner, paused)
  local record = find(id, owner)
  if not record then return refuse('gone', id) end
  if record.ended or (record.paused or false) == paused then return false end
  record.paused = paused or nil
  if paused then record.pauses = (record.pauses or 0) + 1 end
  campaigns.save(record)
  if paused then campaigns.stop_sends(record) else campaigns.wake(record) end
  return true
end

-- cancel_campaign: Replies: whether it was open | a refusal.
function ops.cancel_campaign(id, owner)
  local record = find(id, owner)
  if not record then return refuse('gone', id) end
  return not record.ended and ops.cancel(id)
end

-- rerun_campaign: start the task `new_id` for the members whom no run has reached.
-- Replies: 0 | "open" | "unfrozen" | "too_many" | a refusal.
function ops.rerun_campaign(id, owner, new_id)
  local record = find(id, owner)
  if not record then return refuse('gone', id) end
  if campaigns.load(new_id) then return 0 end
  local first = campaigns.load(record.first)
  local latest = campaigns.load(first.latest)
  for _, run in ipairs({record, latest}) do
    if not run.ended or run.sending + run.held > 0 then return 'open' end
  end
  if not record.snapshot then return 'unfrozen' end
  if #(first.reruns or {}) >= MOST_RERUNS then return 'too_many' end
  if not addresses.spec(record.to) then return refuse('no_channels') end
  if memory.is_over(memory.REFUSE_OUTSIDERS, 0) then return memory.refusal() end
  first.latest, first.reruns = new_id, {new_id, unpack(first.reruns or {})}
  campaigns.save(first)
  call('ZREM', campaigns.key('expiry'), first.id)
  local envelope = {kind = 'dispatch', id = new_id, to = record.to, body = 'null', owner = record.owner, reruns = record}
  tasks.start(tasks.create(envelope), envelope)
  return 0
end

local function cancel(send, why)
  -- Its channel must not begin before a later chore gets to it.
  local carrier = routes.send_of(send)
  tasks.fail(send, 'cancelled', why)
  if carrier then tasks.fail(carrier, 'cancelled', 'its parent ended') end
end

local function may_have_gone(send)
  for _, ledger in pairs(send.ledgers or {}) do
    if ledger.open or ledger.doubt or ledger.sent then return true end
  end
  return send.carrier ~= nil
end

local function take_back(send)
  if may_have_gone(send) then return end
  send.taken_back = true
  cancel(send, 'its campaign was paused')
end

-- A send that its provider has in hand gets a moment to finish, so that it is known what became of it.
local function stop(send)
  if send.set_aside or not may_have_gone(send) then return cancel(send, 'its campaign was stopped') end
  send.deadline = send.deadline or now + LAST_CHANCE
  save(send)
  call('ZADD', prefix .. 'deadlines', send.deadline, send.id)
end

function chores.jobs.stop_sends(chore)
  local record = campaigns.load(chore.id)
  local halt = record and (record.ended and stop or record.paused and take_back)
  if not halt then return 1, false end
  local cursor, ids = unpack(call('SSCAN', campaigns.key(chore.place, chore.id), chore.cursor, 'COUNT', CHUNK))
  for _, id in ipairs(ids) do
    local send = load_task(id)
    if send and not send.ended then halt(send) end
  end
  chore.cursor = cursor
  return #ids + 1, cursor ~= '0'
end

-- expire_campaigns: delete a chunk of those whose time is up.
-- Replies: {whether a campaign is freezing, {tombstone, when it was erased, tombstone...}}.
function queries.expire_campaigns()
  for _, id in ipairs(call('ZRANGE', campaigns.key('expiry'), '-inf', now, 'BYSCORE', 'LIMIT', 0, CHUNK / 5)) do
    for _, run in ipairs({id, unpack(campaigns.load(id).reruns or {})}) do
      campaigns.forget(campaigns.load(run))
      call('UNLINK', campaigns.key('sending', run), campaigns.key('held', run), campaigns.key('returned', run))
    end
    call('UNLINK', campaigns.key('message', id), campaigns.key('reached', id))
    call('ZREM', campaigns.key('expiry'), id)
  end
  return {meta.freezing or false, call('ZRANGE', campaigns.key('erasures'), 0, ERASURES_AT_ONCE - 1, 'WITHSCORES')}
end

-- snapshot_times: Replies: for each id, the time that its members are of | false if it is deleted.
function queries.snapshot_times(ids)
  for place, id in ipairs(ids) do ids[place] = (campaigns.load(id) or {}).as_of or false end
  return ids
end

-- end_tidying: forget the erasures that were dealt with, and plan the next tidying. Replies: 0.
function ops.end_tidying(erasures)
  local key = campaigns.key('erasures')
  for place = 1, #erasures, 2 do
    if call('ZSCORE', key, erasures[place]) == erasures[place + 1] then call('ZREM', key, erasures[place]) end
  end
  local is_due = not meta.freezing and call('EXISTS', key) == 1
  local due = is_due and now or tonumber(call('ZRANGE', campaigns.key('expiry'), 0, 0, 'WITHSCORES')[2])
  meta.tidy_at, meta_changed = nil, true
  if due then campaigns.tidy_by(due) end
  return 0
end
