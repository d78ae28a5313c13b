-- listing: the indexes by which root tasks are found. Each is a sorted set of ids, by order of arrival.
--
--   unsettled            the roots that are not yet in `finished`
--   owned:OWNER, conversation:HASH    those that have an owner, or name their conversation, until they are trimmed
--
-- A campaign's sends are in none: they may be millions, and the campaign counts them.

function listing.key_of_conversation(conversation)
  return prefix .. 'conversation:' .. redis.sha1hex(conversation)
end

function listing.add(root)
  if root.member or root.own then return end
  local place = string.format('%d', next_seq())
  later('ZADD', prefix .. 'unsettled', place, root.id)
  if root.owner then later('ZADD', prefix .. 'owned:' .. root.owner, place, root.id) end
  if root.conversation then later('ZADD', listing.key_of_conversation(root.conversation), place, root.id) end
end

function listing.settle(root)
  if not root.member then later('ZREM', prefix .. 'unsettled', root.id) end
end

function listing.forget(task)
  if task.root or task.member then return end
  if task.owner then later('ZREM', prefix .. 'owned:' .. task.owner, task.id) end
  if task.conversation then later('ZREM', listing.key_of_conversation(task.conversation), task.id) end
end
