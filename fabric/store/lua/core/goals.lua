-- goals: how the sends of each goal are doing.
--
--   goals         by name, a tally: figures as in responses.lua, with `messages` and what was `spent` on them.
--                 Here `pending` is the opens that are still expected.
--   goals-used    those names, by when they were last sent under
--
-- Of a task: `goal`, its name; `charge`, what its send in progress added to the tally; `counted_on`; `is_opened`.

local MOST_GOALS, LEEWAY = 10000, 1 + 1e-6

local function load_tally(name)
  local packed = call('HGET', prefix .. 'goals', name)
  if not packed then return nil end
  local tally = decode(packed)
  local kept = responses.fade(now - tally.at)
  tally.messages, tally.spent = tally.messages * kept, tally.spent * kept
  return responses.age(tally)
end

local function store_tally(name, tally)
  call('HSET', prefix .. 'goals', name, encode(tally))
end

local function new_tally()
  if call('HLEN', prefix .. 'goals') >= MOST_GOALS then
    call('HDEL', prefix .. 'goals', call('ZPOPMIN', prefix .. 'goals-used')[1])
  end
  return {at = now, cells = {}, messages = 0, spent = 0}
end

-- Returns a table in the form of Tally, or nil.
function goals.show(name)
  local tally = load_tally(name)
  if not tally then return nil end
  local shown = {messages = tally.messages, spent = tally.spent, watched = 0, opened = 0, expected = 0}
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
  store_tally(charge.goal, tally)
  call('ZADD', prefix .. 'goals-used', now, charge.goal)
  task.goal, task.charge = charge.goal, {charge.messages, charge.cost}
end

-- The send in progress has failed.
function goals.refund(task)
  local tally, messages, cost = load_tally(task.goal), unpack(task.charge)
  task.charge = nil
  if not tally then return end
  tally.messages, tally.spent = math.max(tally.messages - messages, 0), math.max(tally.spent - cost, 0)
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
    responses.add_send(tally, channel, watch.expected or 0)
  else
    if task.is_opened then return end
    if not event.late then task.is_opened = true end
    responses.add_open(tally, task.counted_on or channel, event.at - (event.sent_at or event.at))
  end
  if not event.late then save(task) end
  store_tally(task.goal, tally)
end
