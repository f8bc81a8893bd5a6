# nginx and HAProxy live in sbin; what `make` fetches for itself lives in target/tools.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/target/tools/bin:$(CURDIR)/target/tools/traefik/bin:$(CURDIR)/target/tools/gitea/bin:$(CURDIR)/target/tools/geckodriver/bin

BUILD := $(if $(PROFILE_GUIDED),profile-guided,build)
BINARY := $(CURDIR)/target/$(if $(PROFILE_GUIDED),profile-guided,release)/robotgate
PROXY_TESTS := bans:: browser_check:: crowd:: enforcing:: identity:: lifecycle:: limits:: monitoring:: parity:: proxying:: refusals:: \
	relaying:: robot_queue:: tls:: upgrades:: upstreams::
IMAGE_FILE = target/dist/robotgate-$(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)-$(MACHINE)-image.tar
PYTHON_CLIENTS := requests httpx curl_cffi http-message-signatures

.PHONY: check-packaging dist dist-image test-dist run build test test-interop profile-guided test-systemd deb bench bench-engine bench-forge bench-overload soak fuzz tools bench-tools
.PHONY: cargo-deb interop-tools image test-image clippy check-fuzz fuzz-crate check-lua check-rust-version

# Starts the demo, from a build that is quick to make and is not optimised.
run: tools
	cargo run --locked -- demo

# Leaves the optimised binary in target/release.
build: tools
	cargo build --release --locked

# A faster binary, in half an hour. With PROFILE_GUIDED=1, `deb` and `bench` use it.
profile-guided: tools bench-tools
	scripts/profile-guided

# Needs no server but the ones it starts itself, on loopback.
test: tools
	cargo test --locked
	TEST_WITHOUT_SHORT_PATH=1 cargo test --locked --test e2e -- $(PROXY_TESTS)

# With the real nginx, Apache, Caddy, Traefik, Redis, Prometheus, Gitea, browsers and clients, and httpwg's
# cases for HTTP/2, on loopback.
test-interop: interop-tools
	cargo test --locked --test interop

interop-tools: tools
	@scripts/need nginx=nginx-light caddy=caddy redis-server=redis-server prometheus=prometheus \
		h2load=nghttp2-client fail2ban-regex=fail2ban curl=curl git=git wget=wget scrapy=python3-scrapy \
		chromium=chromium chromedriver=chromium-driver firefox-esr=firefox-esr faketime=faketime haproxy=haproxy pebble=pebble openssl=openssl \
		apache2=apache2-bin /usr/lib/nginx/modules/ngx_http_lua_module.so=libnginx-mod-http-lua \
		/usr/share/doc/python3-venv=python3-venv
	@for program in traefik gitea geckodriver; do \
		if ! command -v $$program >/dev/null && command -v micromamba >/dev/null; then \
			echo "Installing $$program from conda-forge"; \
			micromamba create -q -y -p $(CURDIR)/target/tools/$$program -c conda-forge $$program >/dev/null || exit 1; \
		fi; \
	done
	@command -v httpwg >/dev/null || CARGO_PROFILE_DEV_DEBUG=false cargo install --locked --debug --root target/tools httpwg-cli@0.2.5
	@grep -qsx '$(PYTHON_CLIENTS)' target/tools/python/complete || { /usr/bin/python3 -m venv target/tools/python \
		&& target/tools/python/bin/pip install -q $(PYTHON_CLIENTS) && echo '$(PYTHON_CLIENTS)' >target/tools/python/complete; }

# --all-targets leaves out a test program with `test = false`, such as interop and soak. Beside it, a
# pattern would be ignored.
clippy: tools
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test '*' -- -D warnings

# The fuzz targets are a crate of their own, which no other command compiles.
check-fuzz: tools fuzz-crate
	cargo check --manifest-path fuzz/Cargo.toml --target-dir target

# With a second Cargo.toml in the repository, `cargo install --git` would ask which package is meant.
fuzz-crate:
	cp fuzz/manifest.toml fuzz/Cargo.toml
	cp Cargo.lock fuzz/

check-lua:
	scripts/check-lua

check-packaging:
	@scripts/need rpmlint=rpmlint
	@command -v actionlint >/dev/null || micromamba create -q -y -p $(CURDIR)/target/tools/actionlint -c conda-forge actionlint >/dev/null
	PATH="$$PATH:$(CURDIR)/target/tools/actionlint/bin" actionlint .github/workflows/release.yml
	rpmlint --ignore-unused-rpmlintrc packaging/robotgate.spec

check-rust-version: tools
	scripts/check-rust-version

# Leaves the package in target/debian.
deb: $(BUILD) cargo-deb
	@scripts/need dpkg-shlibdeps=dpkg-dev
	$(if $(PROFILE_GUIDED),install $(BINARY) target/release)
	target/release/robotgate generate target/generated
	cargo deb --no-build

# Leaves a static binary's tarball, .deb, .rpm and checksums in target/dist. TARGET=aarch64-unknown-linux-gnu builds for ARM64.
TARGET ?= $(shell uname -m)-unknown-linux-gnu
dist: tools cargo-deb
	scripts/dist $(TARGET)

# Runs that binary in an empty root, and compares the packages. Needs root.
test-dist: dist
	scripts/test-dist $(TARGET)

# Adds an image of that binary to target/dist, for `podman load` or `docker load`.
MACHINE = $(firstword $(subst -, ,$(TARGET)))
dist-image: dist
	@scripts/need buildah=buildah
	scripts/image-files target/$(TARGET)/release/robotgate
	buildah bud --format docker --pull-never --platform linux/$(subst aarch64,arm64,$(subst x86_64,amd64,$(MACHINE))) \
		--target local --tag localhost/robotgate .
	rm -f $(IMAGE_FILE)
	buildah push localhost/robotgate docker-archive:$(IMAGE_FILE):localhost/robotgate:latest

cargo-deb:
	@command -v cargo-deb >/dev/null || cargo install --locked --debug --root target/tools cargo-deb

# Installs the package under a real systemd, in a container. Needs root. OLD_PACKAGE names one to upgrade from.
test-systemd: deb
	@scripts/need systemd-nspawn=systemd-container debootstrap=debootstrap
	scripts/test-systemd target/debian/robotgate_*.deb $(OLD_PACKAGE)

# Builds the container image localhost/robotgate, and pulls nothing.
image: $(BUILD)
	@scripts/need podman=podman buildah=buildah runc=runc
	scripts/image-files $(BINARY)
	buildah bud --format docker --pull-never --target local --tag localhost/robotgate .

# Runs that image with podman. Needs root.
test-image: image
	@scripts/need nginx=nginx-light curl=curl ps=procps
	scripts/test-image localhost/robotgate

# robotgate beside nginx, HAProxy and pingora with no rules. Needs two cores to itself.
bench: $(BUILD) bench-tools
	BENCH_BINARY=$(BINARY) cargo bench --locked --bench proxies

# Sixty greedy crawlers and one person, before an origin with four workers.
bench-overload: tools
	@scripts/need nginx=nginx-light
	cargo bench --locked --bench overload

# A crowd at a real Gitea, with real browsers and git, with the guard and without.
bench-forge: interop-tools
	cargo bench --locked --bench forge

# Parsing, one decision, replay and the shared store.
bench-engine: tools
	@scripts/need redis-server=redis-server wrk=wrk taskset=util-linux
	cargo bench --locked --bench engine --bench capacity

# Load and faults, bounded and on loopback. Prints what held.
soak: tools
	@scripts/need faketime=faketime prlimit=util-linux
	cargo test --locked --release --test soak -- --test-threads 1

FUZZ_SECONDS ?= 300
fuzz: tools fuzz-crate
	@command -v cargo-fuzz >/dev/null || cargo install --locked --root target/tools cargo-fuzz
	scripts/fuzz $(FUZZ_SECONDS)

# pingora builds C libraries, one of them with cmake.
tools:
	@scripts/need cmake=cmake cc=gcc c++=g++ /usr/include/stdio.h=libc6-dev /usr/share/zoneinfo/UTC=tzdata

bench-tools:
	@scripts/need nginx=nginx-light haproxy=haproxy wrk=wrk h2load=nghttp2-client taskset=util-linux \
		/usr/lib/nginx/modules/ngx_http_lua_module.so=libnginx-mod-http-lua
