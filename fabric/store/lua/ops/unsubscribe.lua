-- The public halves of the keys that sign unsubscribe links.
--
--   link-keys    each key, by when it last signed

local KEPT_FOR, MOST_KEPT = 400 * 86400000, 100000

-- publish_link_key: Replies: 0.
function ops.publish_link_key(public)
  local key = prefix .. 'link-keys'
  call('ZADD', key, now, public)
  call('ZREMRANGEBYSCORE', key, '-inf', now - KEPT_FOR)
  call('ZREMRANGEBYRANK', key, 0, -MOST_KEPT - 1)
  return 0
end

-- knows_link_key: Replies: whether it is one of this app's.
function queries.knows_link_key(public)
  return call('ZSCORE', prefix .. 'link-keys', public) ~= false
end

-- unsubscribe_by_link: set_consent, put down to the delivery that carried the link.
function ops.unsubscribe_by_link(delivery, id, entry, reason, most)
  return funnel.by_link_of(delivery, function() return ops.set_consent(id, entry, reason, false, most) end)
end
