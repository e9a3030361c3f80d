# Prints the domain of the recipient.
case "$QUOIT_PROP_TO" in
?*@?*) printf '%s\n' "${QUOIT_PROP_TO##*@}" ;;
*)
    echo "the recipient is not an address" >&2
    exit 1
    ;;
esac
