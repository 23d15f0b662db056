#!/usr/bin/env bash
# ./x package: a .tar.gz, a .deb and an .rpm of each program, which start on old distributions.

readonly GLIBC=2.17 AGENT_BYTES=12000000
cpu=$(uname -m)

# Only the last link depends on glibc. rustc runs whichever `cc` is on PATH, so with this one there, and no flag
# changed, the packages share their compiled dependencies with every other release build.
glibc_packages() {
  conda_packages "$1" "gcc_impl_linux-${cpu/x86_/}" "sysroot_linux-${cpu/x86_/}=$GLIBC" &&
    # conda's gcc would make each program look for its libraries in this folder.
    sed -i 's/%{!static:-rpath [^}]*}//' "$1"/lib/gcc/*/*/specs &&
    printf '#!/bin/sh\nexec %q "$@"\n' "$1/bin/$cpu-conda-linux-gnu-gcc" >"$1/bin/cc" && chmod +x "$1/bin/cc"
}

provide_packaging() {
  cached glibc || fetch glibc glibc_packages ||
    fail "packages are linked against conda-forge's glibc $GLIBC. Install micromamba, then run this again."
  have dpkg-deb || system_packages dpkg dpkg dpkg dpkg || fail "dpkg-deb is needed. Install dpkg, then run this again."
  # It stays off PATH, since it brings a Python and much else.
  (cached rpm) || (fetch rpm conda_packages rpm-tools) || fail "conda-forge's rpm-tools could not be installed."
  # shellcheck disable=SC2154 # $tools is from fetch.sh.
  export RPM_BIN=$tools/rpm/bin
}

readelf() { "$cpu-conda-linux-gnu-readelf" "$@"; }
needed_glibc() { readelf --version-info "$1" | grep -oP 'Name: GLIBC_\K[0-9.]+' | sort --version-sort | tail -n 1; }

build_for_old_glibc() {
  build
  # cargo does not know that a program from an earlier build had another linker.
  local name
  for name in gpuward gpuward-agent; do
    at_least $GLIBC "$(needed_glibc "$CARGO_TARGET_DIR/release/$name")" ||
      find "$CARGO_TARGET_DIR/release/deps" -samefile "$CARGO_TARGET_DIR/release/$name" -delete
  done
  build
}

check_programs() {
  local program needed bytes libraries=$tools/glibc/$cpu-conda-linux-gnu/sysroot/lib64
  for program in "$1"/{gpuward,gpuward-agent}; do
    needed=$(needed_glibc "$program")
    at_least $GLIBC "$needed" || fail "$program needs glibc $needed, and must start on $GLIBC."
    [[ $(readelf --dynamic "$program") != *PATH\)* ]] || fail "$program looks for libraries in a folder of this machine."
    "$libraries/ld-$GLIBC.so" --library-path "$libraries:$tools/glibc/lib" "$program" --version >/dev/null ||
      fail "$program does not start under glibc $GLIBC."
  done
  bytes=$(stat --format %s "$1/gpuward-agent")
  ((bytes <= AGENT_BYTES)) || fail "the agent has $bytes bytes, and may have $AGENT_BYTES."
  say "both programs start under glibc $GLIBC, and the agent has $bytes bytes"
}

# stage NAME PROGRAMS PREFIX: lays out what every format holds.
stage() {
  local share=$3/share
  install -D -t "$3/bin" "$2/$1"
  install -D -m 644 LICENSE "$share/doc/$1/copyright"
  install -D -m 644 -t "$share/$1" "deploy/systemd/$1.service" "deploy/systemd/$(settings_of "$1")"
  if [[ $1 == gpuward-agent ]]; then
    cp -r deploy/slurm "$share/$1/"
    install -m 644 docs/{install,agent,slurm}.md "$share/doc/$1/"
  else
    install -D "$2/gpuward-agent" "$share/$1/agents/gpuward-agent-$cpu"
    cp -r README.md docs deploy "$share/doc/$1/"
    mkdir -p "$share"/{bash-completion/completions,fish/vendor_completions.d,zsh/site-functions}
    "$2/$1" completions bash >"$share/bash-completion/completions/$1"
    "$2/$1" completions fish >"$share/fish/vendor_completions.d/$1.fish"
    "$2/$1" completions zsh >"$share/zsh/site-functions/_$1"
  fi
  chmod -R u=rwX,go=rX "$3"
}

settings_of() { if [[ $1 == gpuward ]]; then echo server.env; else echo agent.env; fi; }

summary_of() {
  local folder=agent
  if [[ $1 == gpuward ]]; then folder=backend; fi
  sed -n 's/^description = "\(.*\)"/\1/p' "$folder/Cargo.toml"
}

# hook NAME LINE: a script for the package manager, which ends with that line.
hook() { sed "s/@NAME@/$1/; s/@SETTINGS@/$(settings_of "$1")/" deploy/packages/lifecycle.sh && printf '\n%s\n' "$2"; }

# Each of these takes NAME VERSION TREE DIST.
make_tar() {
  local folder=$1-$2-linux-$cpu
  tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --transform "s/^usr/$folder/" \
    --file "$4/$folder.tar.gz" --directory "$3" usr
}

# shellcheck disable=SC2016 # $1 is the hook's own.
make_deb() {
  local tree=$3.deb architecture=${cpu/x86_64/amd64}
  cp -al "$3" "$tree" && mkdir "$tree/DEBIAN"
  if [[ $1 == gpuward ]]; then mv "$tree"/usr/share/zsh/{site-functions,vendor-completions}; fi
  {
    echo "Package: $1"
    echo "Version: ${2/-/\~}"
    echo "Architecture: ${architecture/aarch64/arm64}"
    echo "Maintainer: The gpuward maintainers"
    echo "Section: admin"
    echo "Priority: optional"
    echo "Installed-Size: $(du -sk "$3" | cut -f1)"
    echo -n "Depends: libc6 (>= $GLIBC), libgcc-s1 | libgcc1"
    if [[ $1 == gpuward ]]; then echo -e ", passwd\nRecommends: postgresql (>= $OLDEST_POSTGRES)"; else echo; fi
    echo "Description: $(summary_of "$1")"
  } >"$tree/DEBIAN/control"
  (cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
  hook "$1" 'if [ "$1" = configure ]; then configure; fi' >"$tree/DEBIAN/postinst"
  hook "$1" 'if [ "$1" = remove ]; then remove; fi' >"$tree/DEBIAN/prerm"
  hook "$1" 'if [ "$1" = purge ]; then purge; fi' >"$tree/DEBIAN/postrm"
  chmod 755 "$tree"/DEBIAN/{postinst,prerm,postrm}
  dpkg-deb --root-owner-group -Zgzip --build "$tree" "$4" >/dev/null
}

# shellcheck disable=SC2016 # $1 is the hook's own.
make_rpm() {
  {
    cat <<END
Name: $1
Version: ${2/-/\~}
Release: 1
Summary: $(summary_of "$1")
License: Apache-2.0
AutoReqProv: no
Requires: libc.so.6(GLIBC_$GLIBC)(64bit) libgcc_s.so.1()(64bit)
Requires(post): coreutils
END
    if [[ $1 == gpuward ]]; then
      echo -e "Requires(post): /usr/sbin/useradd\nRecommends: postgresql-server >= $OLDEST_POSTGRES"
    fi
    cat <<END
%description
$(summary_of "$1").
%install
cp -a '$3/usr' %{buildroot}/
%post
$(hook "$1" configure)
%preun
$(hook "$1" 'if [ "$1" = 0 ]; then remove; fi')
%files
%defattr(-,root,root)
/usr/bin/$1
/usr/share/$1
/usr/share/doc/$1
END
    if [[ $1 == gpuward ]]; then (cd "$3" && printf '/%s\n' usr/share/{bash-completion,fish,zsh}/*/*); fi
  } >"$3.spec"
  # The rpm of a distribution with glibc 2.17 cannot read zstd.
  PATH=$RPM_BIN:$PATH rpmbuild -bb --quiet --define "_topdir $3.rpm" --define "_rpmdir $4" --define "_dbpath $3.rpm/db" \
    --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' --define '_binary_payload w6.gzdio' \
    --define '_rpmformat 4' --define '_buildhost localhost' --define '_build_id_links none' \
    --define '__os_install_post %{nil}' --define 'debug_package %{nil}' --define '_buildshell /bin/sh' "$3.spec"
}

# pack PROGRAMS DIST. The last packages stay until all of the new ones are made.
pack() (
  umask 022
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/dist" "$(dirname "$2")"
  version=$("$1/gpuward" --version | cut -d' ' -f2)
  for name in gpuward gpuward-agent; do
    stage $name "$1" "$work/$name/usr"
    for format in tar deb rpm; do "make_$format" $name "$version" "$work/$name" "$work/dist"; done
  done
  (cd "$work/dist" && sha256sum -- gpuward* >SHA256SUMS)
  rm -rf "$2" && mv "$work/dist" "$2"
  ls -l "$2"
)

package() {
  build_for_old_glibc
  check_programs target/release
  pack target/release target/dist
}
