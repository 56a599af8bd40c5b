# Reads "+ SESSION" and "- SESSION" until the stand-in is gone. Then kills the sessions that are left, with their
# descendants, and removes the folder $1.

sessions=' '
while read -r change id; do
    case "$change$sessions" in
        +*) sessions="$sessions$id " ;;
        *" $id "*) sessions="${sessions%% $id *} ${sessions#* $id }" ;;
    esac
done

# Stop first and kill last, so that nothing forks or loses its parent during the search.
found=' '
again=${sessions# }
while [ -n "$again" ]; do
    again=
    for process in /proc/[0-9]*; do
        pid=${process#/proc/}
        case "$found" in *" $pid "*) continue ;; esac
        read -r stat <"$process/stat" || continue
        read -r _ parent _ session _ <<END
${stat##*) }
END
        case "$sessions/$found" in
            *" $session "*/* | */*" $parent "*)
                kill -s STOP "$pid"
                found="$found$pid "
                again=yes
                ;;
        esac
    done
done
for pid in $found; do kill -s KILL "$pid"; done

# Where there is no /proc.
for id in $sessions; do kill -s KILL -- "-$id"; done

rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
