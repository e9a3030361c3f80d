# Stands in for an SMTP client: busy.example answers at the third try, and down.example never does.
case "$QUOIT_PROP_DOMAIN/$QUOIT_ATTEMPT" in
down.example/* | busy.example/[12])
    printf '%s does not answer\n' "$QUOIT_PROP_DOMAIN" >&2
    exit 1
    ;;
esac
