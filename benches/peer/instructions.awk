# Turns rows that end with a number of operations into instructions per operation.
# The variable `profile` names callgrind's files, one for each row.
BEGIN {
	FS = OFS = "\t"
	print "provider", "case", "batch", "qps", "instructions"
}
{
	file = profile "." NR
	total = 0
	while ((getline line < file) > 0)
		if (sub(/^totals: /, "", line))
			total = line + 0
	close(file)
	if (total == 0) {
		print "callgrind counted nothing in " file > "/dev/stderr"
		exit 1
	}
	$5 = sprintf("%.1f", total / $5)
	print
}
