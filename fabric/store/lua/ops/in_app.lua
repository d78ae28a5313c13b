-- The `inbox` channel: each person's in-app messages. All three keys expire together.
--
--   in-app:PERSON           delivery id to {channel, at, read, cursor, body}
--   in-app-order:PERSON     those ids by cursor
--   in-app-unread:PERSON    the same, of the unread

local function keys_of(person)
  return prefix .. 'in-app:' .. person, prefix .. 'in-app-order:' .. person, prefix .. 'in-app-unread:' .. person
end

local function load_items(person, ids)
  local items, key = {}, keys_of(person)
  for place, id in ipairs(ids) do
    items[place] = decode(call('HGET', key, id))
    items[place].id = id
  end
  return items
end

-- in_app_put: add a message, unless its id is there. Past `keep`, the oldest goes. Replies: 0 | a refusal.
function ops.in_app_put(id, run, terms, body)
  if not hosts.fenced(id, run) then return refuse('fenced') end
  local items, order, unread = keys_of(terms.person)
  if call('HEXISTS', items, terms.id) == 0 then
    if memory.is_over(memory.REFUSE_SUBTASKS, #body) then return memory.refusal() end
    local cursor = next_seq()
    memory.count(#body)
    call('HSET', items, terms.id, encode({channel = terms.channel, at = now, cursor = cursor, body = body}))
    call('ZADD', order, cursor, terms.id)
    call('ZADD', unread, cursor, terms.id)
    for _, oldest in ipairs(call('ZRANGE', order, 0, -terms.keep - 1)) do
      call('HDEL', items, oldest)
      call('ZREM', order, oldest)
      call('ZREM', unread, oldest)
    end
    for _, key in ipairs({items, order, unread}) do call('PEXPIRE', key, terms.lifetime) end
  end
  trails.receipt(terms.channel, {delivery = terms.id, status = 'delivered'})
  return 0
end

-- in_app_page: up to `most` messages before a cursor, the newest first.
-- Replies: {items, whether there are older ones, how many are unread}.
function queries.in_app_page(person, before, most, only_unread)
  local _, order, unread = keys_of(person)
  local newest = before and string.format('(%d', before) or '+inf'
  local ids = call('ZRANGE', only_unread and unread or order, newest, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, most + 1)
  local has_more = #ids > most
  ids[most + 1] = nil
  return {load_items(person, ids), has_more, call('ZCARD', unread)}
end

-- in_app_read: mark these messages, or with false all, as read. Replies: how many were unread.
function ops.in_app_read(person, ids)
  local items, _, unread = keys_of(person)
  local marked = 0
  for _, id in ipairs(ids or call('ZRANGE', unread, 0, -1)) do
    if call('ZREM', unread, id) == 1 then
      local item = decode(call('HGET', items, id))
      item.read, marked = now, marked + 1
      call('HSET', items, id, encode(item))
      trails.receipt(item.channel, {delivery = id, status = 'read'})
    end
  end
  if marked > 0 then people.set_active(person, now) end
  return marked
end

personal.inbox = {
  export = function(person)
    local _, order = keys_of(person)
    local items = load_items(person, call('ZRANGE', order, 0, -1))
    return items[1] and items or nil
  end,
  erase = function(person) call('UNLINK', keys_of(person)) end,
}
