# Stands for programs that know nothing of xbench. The first argument chooses what it prints.
set -eu
case $1 in
  text)
    shift
    echo "$*" >"$RECORD"
    echo "time: 0.25 ms"
    ;;
  bare)
    echo "took 1500"
    ;;
  gbench)
    test "$BENCHMARK_FORMAT" = json
    echo '{"benchmarks": [
      {"name": "norm/32", "real_time": 1, "time_unit": "us"},
      {"name": "norm/64", "real_time": 7000, "time_unit": "ns"}]}'
    ;;
  nvbench)
    echo '{"benchmarks": [{"name": "norm", "states": [{"name": "Hidden=64", "summaries": [
      {"tag": "nv/batch/time/gpu/mean", "data": [{"name": "value", "value": "9e-6"}]}]}]}]}' >"$2"
    ;;
  wall)
    sleep "$2e-2"
    ;;
esac
