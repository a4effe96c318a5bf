#!/bin/bash
# A Slurm site on this machine, with all of its files in FOLDER: the host `login`, which has the controller, the
# accounting database and a node of two cores, and the nodes n0 and n1, with four stand-in GPUs each.
#
#   cluster.sh start FOLDER [LINE...]      then: export SLURM_CONF=FOLDER/slurm.conf. The lines are added to it
#   cluster.sh on FOLDER HOST COMMAND...   runs a command on login, n0 or n1
#   cluster.sh stop FOLDER
#
# Each host has a network and a name of its own, with no route out. The whole site has its own processes and
# mounts, so the kernel removes all of it when its first process ends.
#
# It needs root, and the Debian packages that .ci/run lists.
set -euo pipefail
PATH=$PATH:/usr/sbin
usage="usage: cluster.sh start|stop FOLDER, or cluster.sh on FOLDER HOST COMMAND..."
script=$(realpath "$0")
folder=$(realpath -m "${2:?$usage}")
export SLURM_CONF=$folder/slurm.conf
more_settings=("${@:3}")
network=192.0.2  # reserved for examples

fail() {
    echo "cluster.sh: $1" >&2
    exit 1
}

wait_for() {
    local deadline=$((SECONDS + 120))
    until eval "$1"; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $1"
        sleep 0.1
    done
}

# Prints the id of the process that holds the site, if it is running. A stale file may name another's.
holder() {
    local pid
    pid=$(cat "$folder/site.pid" 2> /dev/null) && grep -qzxF "$folder" "/proc/$pid/cmdline" 2> /dev/null && echo "$pid"
}

at() {
    nsenter --net="$folder/$1/net" --uts="$folder/$1/uts" "${@:2}"
}

make_hosts() {
    for host in login n0 n1; do
        mkdir -p "$folder/$host"
        touch "$folder/$host"/{net,uts}
        unshare --net="$folder/$host/net" --uts="$folder/$host/uts" hostname $host
        at $host ip link set lo up
    done
    at login ip -batch - <<END
link add name switch type bridge
address add $network.1/24 dev switch
link set switch up
END
    for n in 0 1; do
        # The first interface leads nowhere, as a node's management port does for its peers.
        at n$n ip -batch - <<END
link add name eth0 type veth peer name unplugged
address add 198.51.100.1$n/32 dev eth0
link set unplugged up
link set eth0 up
link add name eth1 type veth peer name n$n netns $folder/login/net
address add $network.1$n/24 dev eth1
link set eth1 up
END
        at login ip link set n$n master switch up
        for gpu in 0 1 2 3; do mknod "$folder/n$n/gpu$gpu" c 1 3; done
    done
}

# Prints the settings of the cluster $1, whose controller is at the address $2 and the port $3.
controller_settings() {
    cat <<END
ClusterName=$1
SlurmctldHost=login($2)
SlurmctldPort=$3
StateSaveLocation=$folder/state/$1
SlurmctldPidFile=$folder/state/$1.pid
SlurmctldLogFile=$folder/$1.log
Include $folder/shared.conf
END
}

configure() {
    read -r port other_port database_port < <(python3 "$(dirname "$script")/relay.py" "$folder/login/net" 3)
    echo CgroupPlugin=cgroup/v1 > "$folder/cgroup.conf"
    for n in 0 1; do echo "NodeName=n$n Name=gpu File=$folder/n$n/gpu[0-3]"; done > "$folder/gres.conf"
    # A requeued job waits for cred_expire seconds. Do not end that wait by hand: a node kills a job that comes
    # back in the second in which it revoked the job's credential.
    cat > "$folder/shared.conf" <<END
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=5
SlurmdSpoolDir=$folder/%n/spool
SlurmdPidFile=$folder/%n/slurmd.pid
SlurmdLogFile=$folder/%n.log
SlurmdParameters=config_overrides
ReturnToService=2
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MaxArraySize=2
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$database_port
AccountingStoragePass=$folder/munge.socket
AccountingStorageTRES=gres/gpu
AccountingStorageEnforce=associations,limits,qos
NodeName=n[0-1] NodeAddr=$network.[10-11] CPUs=16 RealMemory=65536 Gres=gpu:4
NodeName=login NodeAddr=$network.1 CPUs=2 RealMemory=65536
PartitionName=gpu Nodes=n[0-1] Default=YES QOS=gpu MaxTime=1-0
PartitionName=lenient Nodes=n[0-1] QOS=lenient
PartitionName=anything Nodes=n[0-1]
PartitionName=main Nodes=login
PartitionName=urgent Nodes=login PriorityTier=2 PreemptMode=OFF
PartitionName=closed Nodes=ALL State=DOWN
END
    printf '%s\n' "${more_settings[@]}" >> "$folder/shared.conf"
    # Outside, slurm.conf leads to the relay. Inside, it is covered by a file with the controller's address.
    controller_settings test 127.0.0.1 "$port" > "$SLURM_CONF"
    controller_settings test $network.1 "$port" > "$folder/inside.conf"
    mount --bind "$folder/inside.conf" "$SLURM_CONF"
    # A second cluster, for SBATCH_CLUSTERS. It has only a queue: no route leads to its nodes.
    sed "s/NodeAddr=$network/NodeAddr=203.0.113/" "$folder/shared.conf" > "$folder/other_shared.conf"
    controller_settings other 127.0.0.1 "$other_port" | sed s/shared.conf$/other_shared.conf/ > "$folder/other.conf"
    (umask 077; head -c 128 /dev/urandom > "$folder/munge.key"; cat > "$folder/slurmdbd.conf") <<END
AuthInfo=socket=$folder/munge.socket
DbdHost=login
DbdPort=$database_port
SlurmUser=root
PidFile=$folder/state/slurmdbd.pid
LogFile=$folder/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
END
}

start_accounting() {
    local database=(--no-defaults --user=root --datadir="$folder/state/database" --skip-name-resolve
        --tmpdir="$folder/state" --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0 --debug-no-sync)
    at login mariadb-install-db "${database[@]}" --skip-test-db > "$folder/mariadb.log"
    at login mariadbd "${database[@]}" --skip-grant-tables --bind-address=127.0.0.1 \
        --socket="$folder/state/mariadb.socket" 2>> "$folder/mariadb.log" &
    at login munged --force --origin=127.0.0.1 --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
        --log-file="$folder/munge.log" --seed-file="$folder/state/munge.seed" --pid-file="$folder/state/munged.pid"
    wait_until_listening 3306 $! mariadb
    at login slurmdbd -D 2> /dev/null &
    wait_until_listening "$database_port" $! slurmdbd
    # `gpu` refuses a job that breaks a limit. `lenient` accepts it, and leaves it pending for ever.
    at login sacctmgr --immediate <<END
add cluster test
add cluster other
add qos gpu MaxSubmitJobsPerUser=4 Flags=DenyOnLimit
add qos lenient
add qos short MaxSubmitJobsPerUser=2 MaxWall=60
add account lab
add account course
modify account root set QOS=normal,short
add user root Account=lab MaxSubmitJobs=3
add user root Account=course DefaultQOS=short
END
}

wait_until_listening() {
    wait_for "kill -0 $2 || fail '$3 has ended: see $folder/$3.log'; at login ss -Hltn 'sport = $1' | grep -q ."
}

# The site's first process. It stays, to collect the processes that lose their parents.
hold() {
    trap exit TERM
    mkdir -p "$folder/state"/{database,test,other}
    make_hosts
    configure
    start_accounting
    at login slurmctld
    SLURM_CONF=$folder/other.conf at login slurmctld
    wait_for "at login ss -Hltn 'sport = $port' | grep -q ."
    for node in login n0 n1; do at $node slurmd -N $node; done
    wait_for '[ "$(at login sinfo --noheader --partition=closed --format=%T)" = idle ]'
    # The database learns from the controller that there are GPUs.
    at login sacctmgr --immediate modify qos short set MaxTRESPerJob=gres/gpu=2
    at login sacctmgr --immediate modify qos gpu,lenient set MinTRESPerJob=gres/gpu=1
    wait_for 'at login scontrol show assoc_mgr flags=qos | grep -c TRESPJ=gres | grep -qx 3'
    touch "$folder/ready"
    sleep infinity &
    wait
}

start() {
    [ "$(id -u)" = 0 ] || fail "the site's namespaces need root."
    for program in ip ss mariadbd munged sbatch slurmctld slurmd slurmdbd; do
        command -v $program > /dev/null || fail "$program is missing. Install the packages that .ci/run lists."
    done
    if holder > /dev/null; then fail "a site is running in $folder. Stop it, or choose another folder."; fi
    mkdir -p "$folder"
    remove_state
    trap stop EXIT
    setsid unshare --pid --fork --kill-child --mount-proc "$script" hold "$folder" "${more_settings[@]}" \
        < /dev/null &> "$folder/site.log" &
    echo $! > "$folder/site.pid"
    wait_for "[ -e '$folder/ready' ] || ! kill -0 $! 2> /dev/null"
    [ -e "$folder/ready" ] || fail "the site did not start: $(tail -n 1 "$folder/site.log")"
    trap - EXIT
}

on() {
    local pid
    pid=$(holder) || fail "no site is running in $folder."
    exec nsenter --mount="/proc/$pid/ns/mnt" --pid="/proc/$pid/ns/pid_for_children" --wdns="$PWD" \
        nsenter --net="$folder/$1/net" --uts="$folder/$1/uts" "${@:2}"
}

# Only the logs stay.
remove_state() {
    [ -e "$folder/site.pid" ] || return 0
    rm -rf "$folder"/{login,n0,n1,state,ready,site.pid,munge.key,munge.socket,munge.socket.lock}
    rm -f "$folder"/{slurm,inside,shared,other,other_shared,gres,cgroup,slurmdbd}.conf
}

stop() {
    local pid
    if pid=$(holder); then
        # The holder ends after its child, and the child after all of the site's other processes.
        kill -KILL $(ps -o pid= --ppid "$pid" || echo "$pid")
        wait_for '! holder > /dev/null'
    fi
    remove_state
}

case $1 in
    start | stop | hold) "$1" ;;
    on) on "${3:?$usage}" "${@:4}" ;;
    *) echo "$usage" >&2; exit 2 ;;
esac
