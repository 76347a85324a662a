# Runs one server, "$@", on orders read from standard input. That pipe closes however the test
# process ends, and the server and its folder then go too.
trap '' HUP PIPE
folder=$1
shift
cd "$folder" || exit

stop() {
    if [ -n "$pid" ]; then
        kill -s KILL "$pid"
        wait "$pid"
        pid=
    fi
}

pid=
while read -r order; do
    case $order in
    start)
        if [ -z "$pid" ]; then
            "$@" </dev/null >>log 2>&1 &
            pid=$!
        fi
        ;;
    stop) stop ;;
    freeze) kill -s STOP "$pid" ;;
    thaw) kill -s CONT "$pid" ;;
    esac
    echo "$order"
done
stop
rm -rf "$folder"
