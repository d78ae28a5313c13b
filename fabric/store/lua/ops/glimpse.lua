-- Queries for a person who looks on. Each reads a bounded part of what it shows, however large that is.

local LOG_END, MOST_SHOWN, MOST_FOLDED = 100, 50, 4 * CHUNK
local ROUTINE_SHOWN, OTHERS_SHOWN, CALLS_OF_EACH = 3, 10, 10

-- glimpse: what a task's record leaves out: both ends of its log without the emitted data, and the router's notes.
-- Replies: a table in the form of Glimpse.
function queries.glimpse(id)
  local task, log = load_task(id) or {}, {}
  local count = task.events or 0
  local function read(first, last)
    for place, envelope in ipairs(first <= last and load_list('events:' .. id, first, last) or {}) do
      envelope.body = nil
      if envelope.kind ~= 'data' then log[#log + 1] = {first + place, envelope} end
    end
  end
  read(0, math.min(count, LOG_END) - 1)
  read(math.max(count - LOG_END, LOG_END), count - 1)
  return {log = log, unread = math.max(count - 2 * LOG_END, 0), route = task.route}
end

local function kind_of(task)
  return task.own == 'signal' and 'signal:' or addresses.queue_name(task.first or task.to)
end

-- offspring: a page of a task's children. With `folds`, those past the first few of a kind are only counted.
-- Replies: a table in the form of Offspring.
function queries.offspring(id, first, folds)
  local shown, groups, folded, place = {}, {}, {}, first
  local last = first + (folds and MOST_FOLDED or MOST_SHOWN) - 1
  for _, child_id in ipairs(call('LRANGE', prefix .. 'children:' .. id, first, last)) do
    if #shown == MOST_SHOWN then break end
    place = place + 1
    local child = load_task(child_id)
    if child then
      local is_routine = child.state == 'done' and not child.hop and (child.attempt or 1) == 1
      local name = kind_of(child) .. ' ' .. child.state .. (is_routine and '' or '!')
      local group = groups[name] or {address = kind_of(child), state = child.state, seen = 0, count = 0}
      groups[name], group.seen = group, group.seen + 1
      if folds and group.seen > (is_routine and ROUTINE_SHOWN or OTHERS_SHOWN) then
        if group.count == 0 then folded[#folded + 1], group.place = group, place - 1 end
        group.count = group.count + 1
      else
        shown[#shown + 1] = child_id
      end
    end
  end
  return {shown = shown, folded = folded, next = place}
end

-- excerpt: the start of a task's payload, or of its result once it has one. Replies: {the text, the whole's size}.
function queries.excerpt(id, most)
  local key = prefix .. 'body:' .. id
  local text, size = call('GETRANGE', key, 0, most - 1), call('STRLEN', key)
  -- The last character may have been cut in two.
  if size > most then text = string.gsub(text, '[\192-\255][\128-\191]*$', '') end
  return {text, size}
end

-- wiring: the handoff chains, and who asked whom in a sample of these trees. Replies: {handoffs, calls}, each of pairs.
function queries.wiring(ids)
  local handoffs, calls, place = {}, {}, 1
  for _, name in ipairs(call('HKEYS', prefix .. 'addresses')) do
    for _, address in ipairs(addresses.spec(name).handoff or {}) do
      handoffs[#handoffs + 1] = {name, addresses.queue_name(address)}
    end
  end
  while ids[place] and place <= CHUNK do
    local task = load_task(ids[place]) or {}
    if task.sender and not task.own then calls[#calls + 1] = {addresses.queue_name(task.sender), kind_of(task)} end
    local count = task.children or 0
    -- Evenly spread, since a handler's first requests are often all alike.
    for index = 0, count - 1, math.max(math.ceil(count / CALLS_OF_EACH), 1) do
      ids[#ids + 1] = call('LINDEX', prefix .. 'children:' .. task.id, count - 1 - index) or nil
    end
    place = place + 1
  end
  return {handoffs, calls}
end
