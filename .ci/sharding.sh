#!/bin/sh
# Sharded models under `mpiexec`, with target/debug/tilewright as it is built. Needs micromamba, which installs MPICH.
# MPIEXEC names another launcher with its options, such as Open MPI's.
set -eu
cd "$(dirname "$0")/.."

if [ -z "${MPIEXEC:-}" ]; then
    [ -x target/mpich/bin/mpiexec ] || micromamba create -q -y -p "$PWD/target/mpich" -c conda-forge mpich=5
    PATH=$PWD/target/mpich/bin:$PATH MPIEXEC="mpiexec -hosts 127.0.0.1"
    export UCX_TLS=self,sm FI_PROVIDER=tcp FI_TCP_IFACE=lo
fi
PATH=$PWD/target/debug:$PATH
model=$PWD/crates/cli/tests/cases/models/small_transformer
data=$model/test_data_set_1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
export TILEWRIGHT_CACHE="${TILEWRIGHT_CACHE:-$folder/cache}"

fail() {
    cat log
    echo "FAILED: $*"
    exit 1
}

# A hang ends with status 124.
on() {
    timeout 60 $MPIEXEC -n "$@"
}

# Each of these takes a text and a command, whose output must have the text on just one line.
prints() {
    text=$1
    shift
    "$@" >log 2>&1 || fail "$* ended with status $?"
    [ "$(grep -c "$text" log)" = 1 ] || fail "$* did not print '$text' once"
}

refuses() {
    text=$1 status=0
    shift
    "$@" >log 2>&1 || status=$?
    [ $status != 0 ] && [ $status != 124 ] || fail "$* ended with status $status"
    [ "$(grep -c "$text" log)" = 1 ] || fail "$* did not print '$text' once"
}

echo "the stored answers on 2 and 4 ranks"
prints "test_data_set_1 logits: ok" on 2 tilewright verify "$model"
prints "test_data_set_1 logits: ok" on 4 tilewright verify "$model"

echo "engine files"
tilewright build "$model/model.onnx" --shards 2 -o model.engine
prints "rank 1 of 2, with 2 all-reduces and 3 all-gathers" tilewright inspect model.engine.rank1
mkdir again
cp -r "$model/model.onnx" "$model/data.json" "$data" again
rm again/test_data_set_1/output_*
prints "^logits: " on 2 tilewright run model.engine --data "$data" --output-dir again/test_data_set_1 --output-format pb
prints "logits: ok" tilewright verify again
prints "in each of 2 ranks" on 2 tilewright bench model.engine --data "$data" --iterations 20

echo "wrong launches"
refuses "mpiexec -n 2" tilewright run model.engine --data "$data"
refuses "mpiexec -n 2" on 3 tilewright run model.engine --data "$data"
refuses "^error: cannot use .* which TILEWRIGHT_MPI names" on 2 env TILEWRIGHT_MPI=none tilewright run model.engine --data "$data"
cp model.engine twins.engine
cp model.engine twins.engine.rank1
refuses "rank 1 was given the engine of rank 0" on 2 tilewright run twins.engine --data "$data"

echo "a killed rank"
on 2 sh -c 'echo $$ >pid${PMI_RANK:-$OMPI_COMM_WORLD_RANK}; exec "$@"' sh \
    tilewright bench model.engine --data "$data" --iterations 1000000000 >log 2>&1 &
job=$! status=0
until [ -s pid1 ] && grep -q model.engine.rank1 "/proc/$(cat pid1)/maps"; do
    kill -0 $job || fail "the job ended before its rank was killed"
    sleep 0.1
done
sleep 0.5
kill -9 "$(cat pid1)"
wait $job || status=$?
[ $status != 0 ] && [ $status != 124 ] || fail "the job ended with status $status"
sleep 0.2
! grep -qs model.engine "/proc/$(cat pid0)/maps" || fail "rank 0 outlived the job"
echo "passed"
