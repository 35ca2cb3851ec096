#!/usr/bin/env bash
# demo | test: install the system packages that are missing, or where there is no apt, name them.
# python: print the interpreter to build the virtual environment from.
set -euo pipefail

find_python() {
  for python in python3 python3.13 python3.12 python3.11; do
    "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo "$python" && return
  done
  return 1
}

has_library() { { /sbin/ldconfig -p 2>/dev/null || true; } | grep -F "$1" >/dev/null; }

if [[ $1 == python ]]; then
  find_python
  exit
fi

missing=()
if ! find_python >/dev/null; then
  # Ubuntu 22.04's own Python is too old.
  if grep -qs 'VERSION_ID="22.04"' /etc/os-release; then missing+=(python3.11-venv); else missing+=(python3-venv); fi
fi
if [[ $(uname) == Linux ]]; then
  has_library libltdl.so.7 || missing+=(libltdl7)
  has_library libkrb5.so.3 || missing+=(libkrb5-3)
  has_library libgssapi_krb5.so.2 || missing+=(libgssapi-krb5-2)
  has_library libodbc.so.2 || missing+=(unixodbc)
  [[ -e /usr/share/zoneinfo/UTC ]] || missing+=(tzdata)
fi
if [[ $1 == test ]]; then
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
  [[ -e /usr/lib/mono/4.5/Facades/netstandard.dll ]] || missing+=(mono-devel)
fi
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install what Debian calls: ${missing[*]}" >&2
  exit 1
fi
echo "Installing system packages: ${missing[*]}"
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "${missing[@]}" >/dev/null
