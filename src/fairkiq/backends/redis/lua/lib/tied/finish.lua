-- Every tied job that ends, however and wherever it ends, passes through here once its payload
-- has left its place. Endings: done, discarded, expired, replaced, failed, cancelled.
function finish(ties, ending, report, is_buried)
  if ties.lock then unlock(ties) end
  if ties.record then close_record(ties, ending, report) end
  if ties.batch and is_buried then
    member_ran(ties.batch, ties.jid, 'dead')
  elseif ties.batch then
    member_ran(ties.batch, ties.jid, nil, ({failed = 'gone', cancelled = 'cancelled'})[ending] or 'succeeded')
  end
end
