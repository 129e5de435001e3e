"""Networks, requests, slices and the ledger. No I/O, and nothing imported from the other packages."""
