.PHONY: run build test tools

# Builds robotgate and starts the demo.
run: build
	target/release/robotgate demo

build: tools
	cargo build --release --locked

# Needs no server but the ones it starts itself, on loopback.
test: tools
	cargo test --locked

# pingora builds C libraries, one of them with cmake.
tools:
	@scripts/need cmake=cmake cc=gcc c++=g++ /usr/include/stdio.h=libc6-dev /usr/share/zoneinfo/UTC=tzdata
