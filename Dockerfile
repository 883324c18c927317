# docker build -t ransac_perception .     (or with --build-arg ROS_DISTRO=humble)
# docker run --rm --network host --ipc host ransac_perception \
#     ros2 launch ransac_perception robot.launch.xml points:=/my/points odometry:=false
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base
SHELL ["/bin/bash", "-c"]
ENV WORKSPACE=/opt/ransac_perception
ENV XDG_CACHE_HOME=$WORKSPACE/cache
WORKDIR $WORKSPACE

# The dependencies come first, so that a change to the source reuses their layers.
COPY package.xml src/
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv \
    && rosdep update --rosdistro "$ROS_DISTRO" \
    && rosdep install -y --from-paths src --dependency-types exec \
        --skip-keys "python_qt_binding rqt_gui rqt_gui_py rviz2" \
    && rm -rf /var/lib/apt/lists/*
COPY requirements src/requirements
RUN python3 -m venv --system-site-packages .venv \
    && requirements=$([ "$ROS_DISTRO" = humble ] && echo humble || echo runtime) \
    && .venv/bin/pip install --no-cache-dir -r "src/requirements/$requirements.txt"

COPY . src
RUN source "/opt/ros/$ROS_DISTRO/setup.bash" && .venv/bin/python -m colcon build --base-paths src

# x86-64 gets a second set of kernels, for CPUs without AVX2. Any user may add to the cache.
RUN src/docker/entrypoint.sh ransac-perception warmup \
    && if [ "$(uname -m)" = x86_64 ]; then \
        NUMBA_CPU_NAME=x86-64-v2 src/docker/entrypoint.sh ransac-perception warmup; fi \
    && chmod -R a+rwX "$XDG_CACHE_HOME"

ENTRYPOINT ["/opt/ransac_perception/src/docker/entrypoint.sh"]
CMD ["ros2", "launch", "ransac_perception", "robot.launch.xml"]
