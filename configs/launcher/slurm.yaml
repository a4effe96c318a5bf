# One CPU core a run, with the cluster's own defaults for all else. Copy this file, or change an entry
# on the command line, as in launcher.partition=short.
partition:
account:
qos:
time:           # as for sbatch; a longer run checkpoints and requeues itself
memory:         # of a node, as in 4G
cpus: 1         # of each process
gpus: 0         # of a node; a run starts a process for each
gpu_type:
bf16: false     # whether every node has native bf16, which decides precision=auto
nodes: 1
pack: 1         # runs that one task makes, one after another; it rises to fit a submit limit
throttle:       # the most tasks running at once
setup: []       # shell lines that come first, such as `module load cuda`
directives: {}  # any other of sbatch's long options, such as constraint: a100
last_job: {}    # directives that differ for the job that writes the report, such as partition: cpu
