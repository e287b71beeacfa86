# Prints how full the root file system is, in per cent, as one row of CSV.
BEGIN {
    "date -u +%Y-%m-%dT%H:%M:%SZ" | getline now
    while (("df -P /" | getline) > 0) used = $5
    print "time,value"
    print now "," (used + 0)
}
