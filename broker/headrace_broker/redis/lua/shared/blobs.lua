local function drop_blob(digest)
  call('HDEL', prefix .. 'blobs', digest)
  call('UNLINK', prefix .. 'chunks:' .. digest)
end
