local function has_lease()
  return call('HEXISTS', prefix .. 'hosts', caller) == 1
end

-- keep_spans: store these sketches, by name, for as long as the caller has its lease. Replies: 0.
function ops.keep_spans(sketches)
  if not has_lease() then return 0 end
  for name, sketch in pairs(sketches) do call('HSET', prefix .. 'spans:' .. caller, name, encode(sketch)) end
  return 0
end

-- forget_spans: the spans of these sketches are exported. Replies: 0.
function ops.forget_spans(names)
  for _, name in ipairs(names) do later('HDEL', prefix .. 'spans:' .. caller, name) end
  return 0
end

-- abandon_spans: the caller is about to end with no time to export. Replies: 0.
function ops.abandon_spans()
  while hosts.lose_spans(caller) do end
  return 0
end

-- take_lost_spans: a chunk of what dead hosts left, kept as the caller's until it forgets them. Replies: LostSpans.
-- It is no `op`, so that an idle app writes nothing: a lost reply loses these spans, and nothing else.
function queries.take_lost_spans()
  if not meta.traced then meta.traced, meta_changed = true, true end
  local taken = has_lease() and call('LPOP', prefix .. 'lost_spans', CHUNK) or {}
  for place = 1, #taken do
    local lost = decode(taken[place])
    taken[place], lost.name = lost, 'lost:' .. next_seq()
    call('HSET', prefix .. 'spans:' .. caller, lost.name, encode(lost))
  end
  return taken
end
