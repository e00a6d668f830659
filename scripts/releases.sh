# The commit of each release, for the scripts that compare today's code with it.
RELEASE_1=7237103c4c33d40c4c9aedfd8836fa684fbee1a8

if ! git cat-file -e "$RELEASE_1^{commit}" 2>/dev/null; then
    echo "this clone lacks release 1 (commit $RELEASE_1); run \`git fetch --unshallow\`" >&2
    exit 1
fi
