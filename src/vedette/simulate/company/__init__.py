"""A simulated company of any size, with names, quiet attacks and harmless changes. `day.Company` is the way in.

    company = Company(150, seed=0, rate=15)  # 8 to 100,000 seats
    day = company.day(3, attacks=["beacon-5m", "lateral-rdp"], changes=["new-agent"])
    vedette.simulate.zeek.write_zeek_folder(day.records, "thursday")
    vedette.simulate.capture.write_capture(day.records, "thursday.pcap", names=True)

The same size, seed and day give the same rows. Day 0 is a Monday, and weekends are nearly empty. `attacks.catalog`
and `changes` list the names, `drift.drift(n)` gives weeks of changes, and `day.attacks` holds the ground truth. The
sensor sits on the core switch, so it sees forwarded lookups and proxied connections twice. Sites follow Zipf's law
over 300,000 domains, of which 65% share addresses.

What is unlike real traffic:

- Only about 150 sites have real names, so popularity lists know less of it. No name is ever looked up.
- Outside IPv4 addresses are scattered over 198.18.0.0/15, so prefixes and owners say nothing.
- A DNS connection has one query, one answer and no CNAME. There are no certificates, all TLS clients have one
  fingerprint, and QUIC packets hold zeros.
- No connection crosses midnight.
"""
