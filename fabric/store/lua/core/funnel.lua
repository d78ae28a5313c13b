-- funnel: the events of a message, each told once for each channel, to the archive and to all `listeners`.
--
-- Of the task that keeps a message: `told`, by the rest of the delivery's id and the channel, {a bit for each event,
-- when it was sent}, which outlasts a replay; `tried_on` and `setback`, the channel of its last try and how that
-- failed; and its labels: template, variant, action, intent, campaign, arm and goal.
--
-- A listener is given {name, message, person, channel, at, sent_at, cost, task, late}, and must not keep or change it.

local TASK_DIGITS, DAY = 32, 86400000
local BITS = {
  sent = 1, failed = 2, delivered = 4, opened = 8, unsubscribed = 16, clicked = 32, replied = 64, converted = 128,
  resolved = 256, turn = 0,
}
local IMPLIED = {delivered = 'sent', opened = 'delivered', clicked = 'opened', replied = 'opened', turn = 'replied'}
local OF_RECEIPT = {delivered = 'delivered', read = 'opened', clicked = 'clicked', replied = 'replied'}
local LOOK_BACK = {turn = 7 * DAY, unsubscribed = 30 * DAY}

local function has(mark, name)
  return bit.band(mark[1], BITS[name]) ~= 0
end

function funnel.announce(event)
  for _, listener in pairs(listeners) do listener(event) end
end

-- A task that was handed on no longer says to whom its earlier visits went.
local function recipient(keeper, id)
  return keeper.hop and id ~= questions.visit_id(keeper) and 'person:' or keeper.to
end

local function mark_of(keeper, id, channel)
  local name = string.sub(id, TASK_DIGITS + 1) .. '/' .. (channel or '')
  keeper.told = keeper.told or {}
  keeper.told[name] = keeper.told[name] or {0}
  return keeper.told[name]
end

-- `sent_at` is needed until `sent` has been told.
function funnel.tell(keeper, id, channel, name, sent_at, at, failure)
  local mark, cost = mark_of(keeper, id, channel), nil
  if has(mark, name) then return end
  local implied = IMPLIED[name] or sent_at and name ~= 'sent' and 'sent'
  if channel and implied then funnel.tell(keeper, id, channel, implied, sent_at, at) end
  at = at or now
  if name == 'sent' then
    local pace = settings.paces['channel:' .. channel]
    at, cost = sent_at or at, pace and pace.price
    mark[2] = at
  end
  mark[1] = mark[1] + BITS[name]
  save(keeper)
  local to = recipient(keeper, id)
  if settings.archives then
    local entry = archive.entry(keeper)
    entry.to, entry.event, entry.at, entry.channel, entry.sent_at = to, name, at, channel, mark[2]
    if id ~= keeper.id then entry.message = id end
    if cost or failure then entry.cost, entry.setback = cost, failure end
    archive.log(entry)
  end
  funnel.announce({
    name = name, message = id, person = string.match(to, '^person:(.+)'), channel = channel, at = at, sent_at = mark[2],
    cost = cost, task = keeper,
  })
end

-- `status` is a receipt's, or a trail's state.
function funnel.tell_receipt(keeper, id, channel, status, sent_at, at)
  local name = OF_RECEIPT[status]
  funnel.tell(keeper, id, channel, name or 'failed', sent_at, at, not name and status or nil)
end

-- Anyone who has a tracked link can repeat it, so these must not fill Redis.
function funnel.tell_late_receipt(id, channel, status)
  if not string.find(id, '^%x+$') or #id < TASK_DIGITS or memory.is_over(memory.REFUSE_SUBTASKS, 0) then return end
  local name = OF_RECEIPT[status]
  archive.note_late({
    id = string.sub(id, 1, TASK_DIGITS), message = id, channel = channel, event = name or 'failed', setback = not name and status or nil,
  })
end

function funnel.is_message(task)
  return not (task.own or task.has_fallback or task.stands_in) and addresses.is_for_people(task.to)
end

-- The send of a message that got furthest, on the channel `only` if that is given: its id, channel and mark.
function funnel.best_send(keeper, only)
  local best, best_name
  for name, mark in pairs(keeper.told or {}) do
    local is_wanted = mark[2] and (not only or string.match(name, '/(.*)') == only)
    if is_wanted and (not best or mark[1] > best[1] or mark[1] == best[1] and mark[2] > best[2]) then best, best_name = mark, name end
  end
  if not best then return nil end
  local rest, channel = string.match(best_name, '^(.-)/(.*)')
  return keeper.id .. rest, channel, best
end

-- What an earlier version stored of a message, and so never told.
function funnel.catch_up(keeper)
  if keeper.tried_on then return end
  for rest, ledger in pairs(keeper.ledgers or {}) do
    local id, sent = keeper.id .. rest, ledger.sent
    if sent and sent.channel then funnel.tell(keeper, id, sent.channel, sent.arrived and 'delivered' or 'sent', sent.at, ledger.delivered) end
    for channel, trail in pairs(ledger.trails or {}) do
      funnel.tell(keeper, id, channel, 'sent', trail.at)
      if ledger.delivered and OF_RECEIPT[trail.state] then funnel.tell(keeper, id, channel, 'delivered', nil, ledger.delivered) end
      if trail.state ~= 'sent' then
        funnel.tell_receipt(keeper, id, channel, trail.state, nil, ledger.read or ledger.delivered or trail.at)
      end
    end
  end
end

-- A question was answered, or a message was given up unsent.
function funnel.note_end(task)
  if not (task.ended and funnel.is_message(task)) then return end
  funnel.catch_up(task)
  local id, channel = funnel.best_send(task)
  if task.state == 'done' and task.has_asked and id then
    funnel.tell(task, id, channel, 'resolved', nil, task.ended)
  elseif task.state == 'failed' and not (id or task.hop) then
    local cause = task.causes[1]
    local failure = cause.kind or cause.reason == 'error' and task.setback or cause.reason
    funnel.tell(task, task.id, task.tried_on, 'failed', nil, task.ended, failure)
  end
end

-- Put what a person did down to their latest message that `fits`.
local function tell_latest(person_id, only, name, fits)
  local address = 'person:' .. person_id
  for _, task_id in ipairs(call('LRANGE', deliveries.history_key(address), 0, -1)) do
    local keeper, id, channel, mark = load_task(task_id), nil, nil, nil
    if keeper and keeper.to == address then id, channel, mark = funnel.best_send(keeper, only) end
    if id and mark[2] > now - LOOK_BACK[name] and fits(keeper, mark) then return funnel.tell(keeper, id, channel, name) end
  end
  archive.note_late({to = address, channel = only, event = name})
end

-- `thread` is the provider's id of what they replied to. With `answers`, it was the answer to a question.
function funnel.note_turn(person_id, channel, thread, answers)
  local id = thread and (trails.delivery_of(channel, thread) or thread)
  local keeper, ledger = deliveries.find(id or '')
  if ledger and keeper.to == 'person:' .. person_id and not keeper.via and funnel.best_send(keeper, channel) then
    return funnel.tell(keeper, id, channel, 'turn')
  end
  tell_latest(person_id, channel, 'turn', function(message, mark)
    return not message.via and (not answers or message.has_asked and has(mark, 'replied'))
  end)
end

-- Within one operation: the message whose link is being used.
local link_of

function funnel.by_link_of(id, unsubscribe)
  link_of = id
  local verdict = unsubscribe()
  link_of = nil
  return verdict
end
resets[#resets + 1] = function() link_of = nil end

function deliveries.unsubscribed(person_id, channel)
  channel = channel ~= '*' and channel or nil
  if not link_of then return tell_latest(person_id, channel, 'unsubscribed', function() return true end) end
  local keeper = deliveries.find(link_of)
  if keeper then return funnel.tell(keeper, link_of, channel, 'unsubscribed') end
  archive.note_late({id = string.sub(link_of, 1, TASK_DIGITS), message = link_of, channel = channel, event = 'unsubscribed'})
end
