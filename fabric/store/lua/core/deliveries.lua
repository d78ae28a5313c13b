-- deliveries: what is known of each delivery, over all its tries and channels, and of each person's latest.
--
--   history:person:ID    the ids of their latest stored messages, the newest first
--   threads:person:ID    for a week, by channel, the message of theirs in whose thread a reply goes
--
-- A delivery's id starts with that of a task, whose record keeps its ledger:
--   open       the try that has begun and has no verdict yet
--   doubt      the latest try that was cut off; `copies` counts those that may have arrived
--   sent       the latest try known to have succeeded
--   delivered, read    when the receipts came
--   trails, failures   see trails.lua
--   keys       by channel, the idempotency key that its provider issued

local TASK_DIGITS, KEPT_HISTORY = 32, 100

-- The task that keeps it, and the ledger if there is one.
function deliveries.find(id)
  local keeper = load_task(string.sub(id, 1, TASK_DIGITS))
  return keeper, keeper and keeper.ledgers and keeper.ledgers[string.sub(id, TASK_DIGITS + 1)]
end

-- A replay is someone's decision to send again, so it starts with a clean ledger.
function deliveries.edit(id)
  local keeper, ledger = deliveries.find(id)
  if not keeper then return {} end
  if not ledger or ledger.life ~= keeper.reopened then
    ledger = {life = keeper.reopened}
    keeper.ledgers = keeper.ledgers or {}
    keeper.ledgers[string.sub(id, TASK_DIGITS + 1)] = ledger
  end
  save(keeper)
  return ledger
end

function deliveries.mark_sent(id, ledger, try, provider_id)
  local earlier = ledger.sent
  local is_news = try.channel and not (earlier and earlier.by == try.by and earlier.at == try.at)
  if not is_news and earlier then provider_id = provider_id or earlier.provider_id end
  ledger.sent = {by = try.by, channel = try.channel, at = try.at, provider_id = provider_id}
  ledger.doubt, ledger.copies = nil, nil
  if try.arrives then
    ledger.sent.arrived, ledger.delivered = true, ledger.delivered or now
    if try.waits then trails.confirm((deliveries.find(id)), ledger, id, 'delivered') end
  end
  -- An edit is no new message to its provider, which reports nothing of it.
  if try.edited then return end
  if is_news then
    trails.count(try.channel, 'sent')
    funnel.tell((deliveries.find(id)), id, try.channel, try.arrives and 'delivered' or 'sent', try.at)
  end
  if try.follow then return trails.begin(id, try, provider_id) end
  if is_news and try.arrives then trails.count(try.channel, 'delivered') end
end

function deliveries.threads_key(address)
  return prefix .. 'threads:' .. address
end

function deliveries.history_key(address)
  return prefix .. 'history:' .. address
end

function deliveries.list(task)
  local key = deliveries.history_key(task.to)
  if call('LPUSH', key, task.id) > KEPT_HISTORY then call('RPOP', key) end
  task.in_history = true
end

function deliveries.unlist(task)
  call('LREM', deliveries.history_key(task.first or task.to), -1, task.id)
end

-- The messages themselves are tasks, which export and erase find by their address.
personal.history = {
  erase = function(id) call('UNLINK', deliveries.history_key('person:' .. id), deliveries.threads_key('person:' .. id)) end,
  erase_task = function(task)
    trails.forget(task)
    forwarding.forget_shown(task)
    task.ledgers = nil
  end,
}
