# Needs Rust and a Debian or Ubuntu system. Root is used, through sudo, only where a line says why.
SHARED ?= $(abspath ../shared)
export SHARED
export SEATRIAL_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/seatrial

TARGET := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
RELEASE := $(TARGET)/release/seatrial
DEBUG := $(TARGET)/debug/seatrial
KEPT := SEATRIAL_CACHE,SHARED,CHARTS,http_proxy,https_proxy,no_proxy
ifneq ($(shell id -u),0)
SUDO := sudo --preserve-env=$(KEPT)
# Cargo builds as you, and runs only the test programs through sudo.
AS_ROOT := --config "target.'cfg(all())'.runner = ['sudo', '--preserve-env=$(KEPT)']"
endif

.PHONY: try test lint conformance public-charts bench soak reference

try:
	@scripts/packages.sh run
	cargo build --release --locked
	@echo "The local platform needs root: its machines are namespaces and cgroups."
	$(SUDO) $(RELEASE) create cluster --dir examples/local
	$(RELEASE) verify --dir examples/local
	@echo
	@echo "Use it:     $(RELEASE) --dir examples/local kubectl -- get nodes"
	@echo "            or any kubectl, with KUBECONFIG=$(CURDIR)/examples/local/auth/kubeconfig"
	@echo "Remove it:  $(if $(SUDO),sudo )$(RELEASE) --dir examples/local destroy cluster"

test: lint
	@echo "The tests need root: they start real clusters, in network namespaces of their own."
	cargo test --workspace --locked --no-fail-fast $(AS_ROOT)

lint:
	@scripts/packages.sh test $(TARGET)/tmp
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run scripts/*.sh crates/*/src/*.sh

conformance:
	@scripts/packages.sh test $(TARGET)/tmp
	cargo test --workspace --locked --test openshift -- --ignored
	cargo test --workspace --locked --no-run
	scripts/conformance.sh $(DEBUG)

# CHARTS names a folder of unpacked charts.
public-charts:
	cargo test --workspace --locked $(AS_ROOT) --test it public_charts -- --ignored --nocapture

bench:
	@scripts/packages.sh test $(TARGET)/tmp
	cargo build --release --locked
	@echo "The benchmarks need root: they start real clusters."
	$(SUDO) scripts/bench.sh $(RELEASE)

soak:
	@scripts/packages.sh test $(TARGET)/tmp
	cargo build --release --locked
	@echo "This needs root: it starts a virtual machine in a network namespace."
	$(SUDO) scripts/virtual-machine.sh $(RELEASE)

reference:
	SEATRIAL_WRITE_REFERENCE=1 cargo test --workspace --locked --test manual
