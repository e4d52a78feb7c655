# Needs Rust and a Debian or Ubuntu system. Root is used, through sudo, only where a line says why.
SHARED ?= $(abspath ../shared)
export SHARED
export SEATRIAL_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/seatrial

TARGET := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
RELEASE := $(TARGET)/release/seatrial
DEBUG := $(TARGET)/debug/seatrial
PYTHON := $(TARGET)/tmp/python
RELEASED := $(TARGET)/tmp/seatrial-2d34bd0
KEPT := SEATRIAL_CACHE,SEATRIAL_SOAK,SEATRIAL_RELEASED,SHARED,CHARTS,RUNS,http_proxy,https_proxy,no_proxy
ifneq ($(shell id -u),0)
SUDO := sudo --preserve-env=$(KEPT)
# Cargo builds as you, and runs only the test programs through sudo.
AS_ROOT := --config "target.'cfg(all())'.runner = ['sudo', '--preserve-env=$(KEPT)']"
endif
TEST := cargo test --workspace --locked --no-fail-fast $(AS_ROOT)
# These modules start no cluster. Some of their tests type on a terminal, so they get one thread for each core.
QUICK := check:: commands:: golden:: imports:: inventory:: manual::
# Every other test gets a thread at once, and waits until tests/it/support/schedule.rs starts it.
QUEUED := --test-threads 256
# These try some of their cases under `make test`, and all of them under `make soak`.
SAMPLED := any_mix_of_made_and_borrowed_is_put_back every_command_gets_there_however_often_it_is_killed \
  every_default_passes_on_every_platform_and_minor what_a_killed_command_leaves_is_destroyed

.PHONY: try check test test-gcp test-ibmcloud lint conformance public-charts bench soak deb reference tools release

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

# The tests that are left out mount something, or start real binaries in a network namespace.
check: lint
	cargo test --workspace --locked --lib -- --skip mounts::
	cargo test --workspace --locked --test fix --test fuzz --test manual --test properties --test rendering
	cargo test --workspace --locked --test it -- $(QUICK) \
	  --skip is_no_bundle --skip passes_the_trial --skip the_report_in_the_readme

test: lint
	@echo "The tests need root: they start real clusters, in network namespaces of their own."
	$(TEST) --tests -- $(QUICK)
	$(TEST) -- $(QUEUED) $(QUICK:%=--skip %)

test-gcp test-ibmcloud: test-%: tools
	@echo "The tests need root: they start real clusters, in network namespaces of their own."
	$(TEST) --test it $*:: -- $(QUEUED) --include-ignored --skip conformance

lint: tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run scripts/*.sh crates/*/src/*.sh crates/*/src/*/*.sh
	$(PYTHON)/bin/ruff check --no-cache crates
	$(PYTHON)/bin/ruff format --no-cache --check crates
	PYTHONPATH=$(PYTHON) python3 -m mypy --cache-dir=/dev/null --strict --ignore-missing-imports --follow-imports=skip crates/simulator/src

conformance: tools
	$(TEST) --test openshift -- --ignored
	$(TEST) --test it conformance -- --ignored
	scripts/conformance.sh $(DEBUG)

# CHARTS names a folder of unpacked charts.
public-charts:
	$(TEST) --test it public_charts -- --ignored --nocapture

# PARTS picks some of create, checks, scale and clouds.
bench: tools release
	@echo "The benchmarks need root: they start real clusters."
	$(SUDO) scripts/bench.sh $(RELEASE) $(PYTHON) $(PARTS)

# This adds to `make test`, and repeats none of it.
soak: tools release $(RELEASED)
	@echo "This needs root: it starts real clusters, and a virtual machine in a network namespace."
	SEATRIAL_RELEASED=$(RELEASED) $(TEST) --test it -- $(QUEUED) --ignored --skip conformance --skip public_charts
	SEATRIAL_SOAK=1 $(TEST) --test it -- $(QUEUED) $(SAMPLED)
	SUDO="$(SUDO)" scripts/installs.sh $(RELEASE)
	$(SUDO) scripts/real-hosts.sh $(RELEASE)

$(TARGET)/tmp/seatrial-%:
	scripts/build-commit.sh $* $@

deb: release
	scripts/deb.sh $(RELEASE) $(TARGET)

reference:
	SEATRIAL_WRITE_REFERENCE=1 cargo test --workspace --locked --test manual

tools:
	@scripts/packages.sh test $(TARGET)/tmp

release:
	cargo build --release --locked
