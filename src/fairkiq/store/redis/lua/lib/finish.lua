-- Every job with a header that ends, however and wherever it ends, passes through here once its
-- payload has left its place.
-- Endings: done, discarded, expired, replaced, failed, cancelled.
function finish(header, ending, report, is_dead)
  if not is_dead then delete_body(header) end
  if header.lock then unlock(header) end
  if header.record then close_record(header, ending, report) end
  if header.batch and is_dead then
    member_ran(header.batch, header.jid, 'dead')
  elseif header.batch then
    member_ran(header.batch, header.jid, nil, ({failed = 'gone', cancelled = 'cancelled'})[ending] or 'succeeded')
  end
end
