"""The store on Redis 7.0 and up, or Valkey.

Every key of an app starts with `headrace:{app}:`, braces included. After that:

    format             string   `FORMAT`
    r:RECORD           hash     a record
    i:INDEX            zset     an index
    inbox:INBOX        stream   one bundle an entry; what was consumed is trimmed
    holders            hash     inbox -> member
    heads              hash     member -> id of the last write of its consumer
    leases, adverts    hash     member -> end of its lease; member -> advert
    tasks              hash     id -> data, whether waiting or claimed
    lane:LANE          zset     waiting ids, scored by minus their priority
    lanes              set      the subqueues that aren't empty
    bell:LANE          zset     exists while the subqueue isn't empty, for claimers to block on
    claims:MEMBER      set      ids
    aborts             set      claimed ids that were recalled with `abort`
    wake:TOKEN         any      cuts one blocking read short, and expires
    chunks:DIGEST      hash     UPLOAD:NUMBER -> bytes
    blobs              hash     digest of a whole blob -> UPLOAD:COUNT
    holds:OWNER        set      digests
    refs               hash     digest -> number of owners
    pins, unheld       zset     digest, scored by the end of its pin; by when its last owner let go
    new                set      digests that were pinned once, before they were stored, and never held

Notices are published to `notice:DB:CHANNEL` under the same prefix.
"""

from headrace_broker.redis.store import RedisStore

__all__ = ["RedisStore"]
