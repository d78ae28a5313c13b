-- goals: how the sends of each goal are doing.
--
--   goals         by name, a tally: figures as in responses.lua, with `messages` and what was `spent` on them.
--                 Here `pending` is the opens that are still expected. Messages that are decided on and not yet sent
--                 are `queued`, and `hoped` is the opens expected of them.
--   goals-used    those names, by when they were last sent under
--
-- Of a task: `goal`, its name; `charge`, what its send in progress added to the tally; `counted_on`; `is_opened`.

local MOST_GOALS, LEEWAY = 10000, 1 + 1e-6
local COUNTS = {'messages', 'spent', 'queued', 'hoped'}

local function load_tally(name)
  local packed = call('HGET', prefix .. 'goals', name)
  if not packed then return nil end
  local tally = decode(packed)
  local kept = responses.fade(now - tally.at)
  for _, count in ipairs(COUNTS) do tally[count] = tally[count] * kept end
  return responses.age(tally)
end

local function store_tally(name, tally)
  call('HSET', prefix .. 'goals', name, encode(tally))
end

local function new_tally()
  if call('HLEN', prefix .. 'goals') >= MOST_GOALS then
    call('HDEL', prefix .. 'goals', call('ZPOPMIN', prefix .. 'goals-used')[1])
  end
  return {at = now, cells = {}, messages = 0, spent = 0, queued = 0, hoped = 0}
end

local function unqueue(tally, charge)
  if not (charge and charge.expected) then return end
  tally.queued, tally.hoped = math.max(tally.queued - 1, 0), math.max(tally.hoped - charge.expected, 0)
  charge.expected = nil
end

-- Returns a table in the form of Tally, or nil.
function goals.show(name)
  local tally = load_tally(name)
  if not tally then return nil end
  local shown = {messages = tally.messages, spent = tally.spent, watched = tally.queued, opened = 0, expected = tally.hoped}
  for _, cell in pairs(tally.cells) do
    shown.watched, shown.opened = shown.watched + cell.sent, shown.opened + cell.opened
    shown.expected = shown.expected + math.min(cell.pending, cell.sent - cell.opened)
  end
  return shown
end

-- Many decisions rest on one reading of a tally, and together they must not pass its ceiling.
function goals.can_afford(charge)
  if not charge.ceiling then return true end
  local tally = load_tally(charge.goal) or {messages = 0, spent = 0}
  return tally.spent + charge.cost <= charge.ceiling * (tally.messages + charge.messages) * LEEWAY
end

function goals.charge(task, charge)
  local tally = load_tally(charge.goal) or new_tally()
  tally.messages, tally.spent = tally.messages + charge.messages, tally.spent + charge.cost
  if charge.expected then tally.queued, tally.hoped = tally.queued + 1, tally.hoped + charge.expected end
  store_tally(charge.goal, tally)
  call('ZADD', prefix .. 'goals-used', now, charge.goal)
  task.goal, task.charge = charge.goal, {messages = charge.messages, cost = charge.cost, expected = charge.expected}
end

-- The send in progress has failed.
function goals.refund(task)
  local tally, charge = load_tally(task.goal), task.charge
  task.charge = nil
  if not tally then return end
  tally.messages, tally.spent = math.max(tally.messages - charge.messages, 0), math.max(tally.spent - charge.cost, 0)
  unqueue(tally, charge)
  store_tally(task.goal, tally)
end

-- However many channels carry a message, it is sent and opened once, under the first that was watched.
function goals.hear(event)
  local task, channel = event.task, event.channel
  local watch = task.watched and task.watched[channel]
  local tally = (watch or event.late) and load_tally(task.goal)
  if not tally then return end
  if event.name == 'sent' then
    if task.counted_on or event.late then return end
    task.counted_on = channel
    unqueue(tally, task.charge)
    responses.add_send(tally, channel, watch.expected or 0)
  else
    if task.is_opened then return end
    if not event.late then task.is_opened = true end
    responses.add_open(tally, task.counted_on or channel, event.at - (event.sent_at or event.at))
  end
  if not event.late then save(task) end
  store_tally(task.goal, tally)
end
