"""The 41 features of KDD-99, and the cost matrix of the Cup.

The program that made KDD-99 was never published, so these definitions follow what the data set itself shows.

Basic features:

- `duration` is in whole seconds, rounded down, and the bytes are payload. A run of pings is one row, where the data
  set has one per message.
- `service` comes from the responder's port or the ICMP type. An unnamed port is `private` below 1024 and `other` from
  there. TCP from port 20 is `ftp_data`. `harvest` and `pm_dump` are never written.
- `flag` is the state. UDP and ICMP are always `SF`; `RSTRH` and `SHR`, which the data set lacks, become `OTH`.
- `land` is 1 if both ends have the same address and port, and `urgent` counts packets with the URG flag.
- `wrong_fragment` counts fragments that overlap the one before, end past 65,535 bytes, or are not the last and not a
  multiple of 8 bytes long.

Content features are approximations, and need a capture. They count the phrases of `vedette.packets.phrases` in
cleartext telnet (23, 2323), rlogin (513), rsh (514), FTP (21), SMTP (25, 587) and HTTP (80, 8000, 8080). Only counts
are kept. A line typed at a name or password prompt is no command, and a segment that arrives late is not read.

- `hot`: entering a system folder, compiling, changing permissions, running a program from ./ or /tmp/, naming an
  access file, FTP SITE EXEC, a guest's FTP transfers, SMTP VRFY, EXPN and DEBUG, and a few old web exploits.
- `num_failed_logins`: "Login incorrect" and the like, FTP 530, SMTP 535.
- `logged_in`: "Last login", a shell prompt, rsh's acceptance, FTP 230, SMTP 250; also, as in the data set, an
  answered `http` request, and `ftp_data` that the originator sends.
- `num_compromised`: "not found" and "no such file" errors.
- `root_shell`: a "# " prompt or uid=0(root). `num_root` counts such prompts. `su_attempted`: su or sudo.
- `num_file_creations`: cp, mv, touch, mkdir, editors, downloads, redirections; FTP STOR, APPE and MKD.
- `num_shells`: shells started by a command. `num_access_files`: the client names /etc/passwd, .rhosts or the like.
- `is_host_login`, `is_guest_login`: the name is root or admin; guest, anonymous, ftp or visitor. `num_outbound_cmds`
  is always 0, as in the data set.

A window holds the connection itself and those written before it; interim rows are not added. "Host" is the responder.
SYN errors are S0 to S3 and SH; rejections are REJ, RSTO, RSTR and RSTOS0. Rates have two decimals. A `diff` rate is
the number of distinct services or hosts over the window's size, and 0 if there is only one.

- `count`, `srv_count` and their rates cover the connections that began less than 2 s earlier, among the last 511 to
  the same host or service.
- `dst_host_*` cover the host's last 255 connections, and `dst_host_srv_*` those of them with this service. If the
  host has had only n, the latter also take this service's connections to other hosts among the last 255 - n of all.
  The original seems to have sorted its rows by host, which a stream cannot do. This keeps what holds in all 432,829
  rows of the 10% file whose `dst_host_count` is 255: `dst_host_srv_diff_host_rate` is 0, and `dst_host_srv_count` is
  255 times `dst_host_same_srv_rate`.

The windows hold 32,768 hosts. Past that, idle ones are evicted and counted.
"""
