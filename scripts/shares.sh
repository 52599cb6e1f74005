# shellcheck shell=bash
# Divides a long check into shares, which successive commits take in turn.

# in_share: passes on the lines of its input that are in the shares of FPCONFORM_SHARE, or all if that is not set. A
# line's checksum decides, so a file or test keeps its turn when others are added.
in_share() {
  local chosen=${FPCONFORM_SHARE:-0/1} line sum
  [[ $chosen =~ ^[0-9]+(,[0-9]+)*/[1-9][0-9]*$ ]] || fail "FPCONFORM_SHARE is '$chosen': give shares and their count, as in 0,2/5"
  while IFS= read -r line; do
    sum=$(cksum <<<"$line")
    [[ ,${chosen%/*}, != *,$((${sum% *} % ${chosen#*/})),* ]] || echo "$line"
  done
}
