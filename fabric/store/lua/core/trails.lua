-- trails: what a provider says of a delivery after it has accepted it.
--
--   provider-ids               CHANNEL/the provider's id, to the delivery's; an entry goes with its task
--   awaited:CHANNEL            the deliveries to look at again, by when
--   early:CHANNEL/ID           for a while, the receipts for a provider's id that no send has returned yet
--
-- A ledger has a trail for each channel that is followed, or of which a receipt has come:
--   state, reason, at, provider_id, and the try's `follow`, in the form of Following

local FIRST_LOOK, LOOK_EVERY, EARLY_FOR, MOST_UNDER_REVIEW = 600000, 300000, 900000, 10000
local OVERDUE_FOR = 86400000
local RANKS = {
  sent = 1, timed_out = 2, duplicate = 3, blocked = 4, failed = 5, delivered = 6, read = 7, clicked = 8, replied = 9,
}
local UNTILS, NOT_FOLLOWED = {'delivered', 'read'}, {}

-- The whole state machine. It keeps the stronger evidence, so neither order nor repeats can matter.
local function after(state, news)
  return RANKS[news] > RANKS[state] and news or state
end

local function state_of(receipt)
  return receipt.status == 'refused' and 'failed' or receipt.status
end

local function has_reached(state, milestone)
  return RANKS[state] >= RANKS[milestone]
end

function trails.count(channel, state)
  local queue = edit_queue('channel:' .. channel)
  queue.deliveries = queue.deliveries or {}
  queue.deliveries[state] = (queue.deliveries[state] or 0) + 1
end

function trails.awaited_key(channel)
  return prefix .. 'awaited:' .. channel
end

function trails.find(id, channel)
  local keeper, ledger = deliveries.find(id)
  return ledger and ledger.trails and ledger.trails[channel], keeper, ledger
end

function trails.delivery_of(channel, provider_id)
  return call('HGET', prefix .. 'provider-ids', channel .. '/' .. provider_id)
end

-- A wait is named after the number of failures that its handler knows of, so that each further one wakes it.
local function signal(keeper, id, milestone, failures, body)
  signals.send(keeper, milestone .. ':' .. id .. (failures > 0 and ':' .. failures or ''), body)
end

function trails.confirm(keeper, ledger, id, milestone)
  ledger[milestone] = ledger[milestone] or now
  signal(keeper, id, milestone, ledger.failures and #ledger.failures or 0, '')
end

local function add_failure(keeper, ledger, id, channel, reason)
  ledger.failures = ledger.failures or {}
  for _, milestone in ipairs(UNTILS) do signal(keeper, id, milestone, #ledger.failures, 'failed') end
  table.insert(ledger.failures, {channel, reason})
end

local function review_id(id, channel, trail)
  return string.sub(redis.sha1hex(id .. channel .. trail.at), 1, 32)
end

local function is_awaited(trail)
  local follow = trail.follow or NOT_FOLLOWED
  if trail.state == 'sent' then return follow.expects or follow.asks end
  return trail.state == 'delivered' and follow.asks and follow.reads
end

-- A tree outlasts its retention while any of its deliveries is open, but never past `keep_until`.
local function keep_tree(keeper, change, kept_until)
  local root = trees.root(keeper)
  root.open_trails = (root.open_trails or 0) + change
  root.keep_until = math.max(root.keep_until or 0, kept_until or 0)
  if root.open_trails <= 0 then root.open_trails, root.keep_until = nil, nil end
  save(root)
end

local function stop_awaiting(keeper, id, channel)
  if call('ZREM', trails.awaited_key(channel), id) == 1 and keeper then keep_tree(keeper, -1) end
end

local function advance(keeper, ledger, id, channel, news, reason, status)
  local trail = ledger.trails[channel]
  local before, state = trail.state, after(trail.state, news)
  -- A click after a reply changes no state, but it is an event.
  if state ~= before or has_reached(news, 'delivered') then funnel.tell_receipt(keeper, id, channel, status or news, trail.at) end
  if state == before then return end
  trail.state, trail.reason = state, reason
  save(keeper)
  for _, milestone in ipairs(UNTILS) do
    if has_reached(state, milestone) and not has_reached(before, milestone) then
      if milestone ~= state then trails.count(channel, milestone) end
      trails.confirm(keeper, ledger, id, milestone)
    end
  end
  trails.count(channel, state)
  if before == 'sent' and not has_reached(state, 'delivered') then add_failure(keeper, ledger, id, channel, reason) end
  if trail.follow and not is_awaited(trail) then stop_awaiting(keeper, id, channel) end
  local overdue = before == 'timed_out' and load_task(review_id(id, channel, trail))
  if overdue then trees.end_review(overdue) end
end

local function apply(keeper, ledger, id, channel, receipt)
  local trail, news = ledger.trails[channel], state_of(receipt)
  if has_reached(news, 'delivered') then return advance(keeper, ledger, id, channel, news) end
  -- The failure of one copy says nothing of the one that was sent after it.
  if receipt.provider_id and trail.provider_id and receipt.provider_id ~= trail.provider_id then return end
  local follow, reason = trail.follow or NOT_FOLLOWED, receipt.reason or 'the provider reports it as ' .. receipt.status
  if receipt.status == 'refused' and follow.address and not trail.suppressed then
    trail.suppressed = true
    save(keeper)
    people.suppress(follow.person, channel, follow.address, reason)
  end
  advance(keeper, ledger, id, channel, news, reason, receipt.status)
end

local function early_key(channel, provider_id)
  return prefix .. 'early:' .. channel .. '/' .. provider_id
end

local function index(keeper, ledger, id, channel, provider_id)
  local field = channel .. '/' .. provider_id
  call('HSET', prefix .. 'provider-ids', field, id)
  keeper.provider_ids = keeper.provider_ids or {}
  table.insert(keeper.provider_ids, field)
  local early = call('HVALS', early_key(channel, provider_id))
  if early[1] then call('UNLINK', early_key(channel, provider_id)) end
  for _, packed in ipairs(early) do apply(keeper, ledger, id, channel, decode(packed)) end
end

local function await(keeper, id, channel, trail)
  local follow = trail.follow
  local ends = trail.at + follow.timeout
  local due = follow.asks and math.min(trail.at + FIRST_LOOK, ends) or ends
  keep_tree(keeper, call('ZADD', trails.awaited_key(channel), due, id), ends + LOOK_EVERY)
  keeper.awaited_on = keeper.awaited_on or {}
  table.insert(keeper.awaited_on, {channel, id})
end

local function add(keeper, ledger, channel, at, follow)
  ledger.trails = ledger.trails or {}
  ledger.trails[channel] = {state = 'sent', at = at, follow = follow}
  save(keeper)
  return ledger.trails[channel]
end

-- A try is known to have been accepted. That can be learned twice: from a receipt, and from the provider's answer.
function trails.begin(id, try, provider_id)
  local channel = try.channel
  local trail, keeper, ledger = trails.find(id, channel)
  if not ledger then return end
  if not trail or trail.at ~= try.at and not has_reached(trail.state, 'delivered') then
    trail = add(keeper, ledger, channel, try.at, try.follow)
    if try.arrives then advance(keeper, ledger, id, channel, 'delivered') end
    if is_awaited(trail) then await(keeper, id, channel, trail) end
  end
  if provider_id and provider_id ~= trail.provider_id then
    trail.provider_id = provider_id
    if provider_id ~= id then index(keeper, ledger, id, channel, provider_id) end
  end
end

local function keep_early(channel, receipt)
  if memory.is_over(memory.REFUSE_SUBTASKS, 0) then return end
  local key = early_key(channel, receipt.provider_id)
  memory.count(0)
  call('HSETNX', key, receipt.status, encode(receipt))
  call('PEXPIRE', key, EARLY_FOR)
end

-- Returns the delivery's trail, if there is such a delivery. A receipt may overtake the provider's own answer, and
-- settles a doubt.
function trails.receipt(channel, receipt)
  local id = receipt.delivery or trails.delivery_of(channel, receipt.provider_id) or receipt.provider_id
  local keeper, ledger = deliveries.find(id)
  if not ledger then
    if not receipt.delivery and receipt.status ~= 'replied' then keep_early(channel, receipt) end
    if receipt.delivery and not keeper then funnel.tell_late_receipt(id, channel, receipt.status) end
    return nil
  end
  funnel.catch_up(keeper)
  if receipt.by and keeper.to ~= receipt.by and keeper.to ~= 'channel:' .. channel then return nil end
  local try = ledger.doubt and ledger.doubt.channel == channel and ledger.doubt
    or ledger.open and ledger.open.channel == channel and ledger.open
  if try then
    deliveries.mark_sent(id, ledger, try, receipt.provider_id)
    save(keeper)
  end
  local trail, sent = trails.find(id, channel), ledger.sent
  if not trail then
    local is_latest = sent and sent.channel == channel
    if not is_latest and not has_reached(state_of(receipt), 'delivered') then return nil end
    trail = add(keeper, ledger, channel, is_latest and sent.at or now)
    if is_latest and sent.arrived then trail.state = 'delivered' end
  end
  apply(keeper, ledger, id, channel, receipt)
  return trail
end

-- The message's own task has ended well, so a task of its channel stands for it under review.
local function put_under_review(id, channel, trail)
  local envelope = {kind = 'dispatch', id = review_id(id, channel, trail), to = 'channel:' .. channel}
  if load_task(envelope.id) or call('ZCARD', prefix .. 'review') >= MOST_UNDER_REVIEW then return end
  local task = tasks.create(envelope)
  task.stands_in = true
  records.set_body(task, cjson.encode({overdue = id}))
  tasks.fail(task, 'expired', 'delivery ' .. id .. ' is overdue: ' .. trail.reason)
end

-- The provider was asked, or cannot be. Returns the delivery's task if that leaves it for someone to review.
function trails.look_again(id, channel)
  local trail, keeper, ledger = trails.find(id, channel)
  if not (trail and is_awaited(trail)) then return stop_awaiting(keeper, id, channel) end
  local follow = trail.follow
  local ends = trail.at + follow.timeout
  if now < ends then
    -- Many messages are never read, so those that have arrived are asked about less and less often.
    local soonest = trail.state == 'sent' and now or now + (now - trail.at) / 2
    call('ZADD', trails.awaited_key(channel), math.min((math.floor(soonest / LOOK_EVERY) + 1) * LOOK_EVERY, ends), id)
  elseif trail.state == 'sent' and follow.expects then
    local is_handled = ledger.delivered or follow.waits and not keeper.ended
    advance(keeper, ledger, id, channel, 'timed_out', string.format('no receipt came in %.14g seconds', follow.timeout / 1000))
    if is_handled then return end
    put_under_review(id, channel, trail)
    keep_tree(keeper, 1, now + OVERDUE_FOR)
    return keeper
  else
    stop_awaiting(keeper, id, channel)
  end
end

function trails.forget(task)
  for _, field in ipairs(task.provider_ids or {}) do later('HDEL', prefix .. 'provider-ids', field) end
  for _, place in ipairs(task.awaited_on or {}) do later('ZREM', trails.awaited_key(place[1]), place[2]) end
  task.provider_ids, task.awaited_on = nil, nil
end
