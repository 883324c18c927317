# Each target sets up all that it needs, in a virtual environment under .venv/.
PYTHON ?= python3
# `make test` runs on the sourced ROS, or else on wheels: ROS=jazzy, ROS=kilted, or
# ROS=oldest with PYTHON=python3.10.
ROS ?= $(if $(ROS_DISTRO),sourced,jazzy)
REQUIREMENTS := $(wildcard requirements/*.txt)

# Runs a command in the environment that the current target depends on.
RUN = PATH="$(abspath $(<D))/bin:$$PATH"

.PHONY: demo test test-arm pytest lint generate bench clean

demo: .venv/demo/ready
	$(RUN) ransac-perception demo

test: lint pytest

lint: .venv/lint/ready
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) PYTHONPATH= mypy

generate: .venv/lint/ready
	$(RUN) python -m tools.generate

pytest: .venv/$(ROS)/ready
	$(RUN) python -m pytest $(ARGS)

# Compares results on an emulated Cortex-A72 with native ones. Needs micromamba and qemu-user-static.
test-arm: .venv/$(ROS)/ready .venv/aarch64/ready
	$(RUN) AARCH64_PREFIX="$(abspath .venv/aarch64)" python -m pytest test/arm $(ARGS)

bench: .venv/bench/ready
	$(RUN) python -m benchmark $(ARGS)

clean:
	rm -rf .venv build *.egg-info

.venv/demo/ready: setup.py requirements/runtime.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -qq --editable .
	touch $@

.venv/lint/ready: $(REQUIREMENTS)
	$(PYTHON) -m venv --clear $(@D)
	PYTHONPATH= $(@D)/bin/pip install -qq -r requirements/lint.txt
	touch $@

.venv/sourced/ready: $(REQUIREMENTS)
	$(PYTHON) -m venv --clear --system-site-packages $(@D)
	$(@D)/bin/pip install -qq -r requirements/test.txt
	touch $@

.venv/aarch64/ready: $(REQUIREMENTS)
	rm -rf $(@D)
	CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --no-pyc --prefix $(abspath $(@D)) \
		--platform linux-aarch64 --channel conda-forge python=3.11 sysroot_linux-aarch64=2.28 libstdcxx
	$(PYTHON) -m pip install -qq --target $(@D)/lib/python3.11/site-packages --upgrade \
		--python-version 3.11 --only-binary=:all: \
		$(foreach tag,_2_28 _2_27 2014,--platform manylinux$(tag)_aarch64) \
		-r requirements/runtime.txt numpy opencv-python-headless scipy
	touch $@

# ROS from wheels, with the tf2_msgs that they lack.
.venv/%/ready: $(REQUIREMENTS)
	$(if $(ROS_DISTRO),$(error The ROS wheels clash with a sourced ROS: use a new shell))
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -qq -r requirements/$*.txt
	export VENV="$(abspath $(@D))" && export PATH="$$VENV/bin:$$PATH" AMENT_PREFIX_PATH="$$VENV" && \
	cmake -S test/fixtures/tf2_msgs -B $(@D)/tf2_msgs -Wno-dev --log-level=WARNING \
		-DBUILD_TESTING=OFF -DCMAKE_PREFIX_PATH="$$VENV" -DCMAKE_INSTALL_PREFIX="$$VENV" \
		-DPython3_EXECUTABLE="$$VENV/bin/python" && \
	cmake --build $(@D)/tf2_msgs --target install > $(@D)/tf2_msgs.log
	touch $@
