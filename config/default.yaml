# Every parameter at its default. Copy the file, keep the lines that you change, and pass it as
# params_file:= to a launch file or as --params to ransac-perception replay.

/**/ground_removal:
  ros__parameters:
    # Time budget of a complete frame. 0 is off. -1 is 80 % of the period between input stamps (at
    # least 10 ms) in a live node, and off in replay. (a number from -1 to 60000)
    deadline_ms: -1.0
    # Warn when the inlier fraction falls below this fraction of its baseline. (a number from 0 to
    # 1)
    warning_share: 0.7
    # The robot's base: x forward, z up.
    base_frame: "base_link"
    # The sensor in base_frame as x, y, z (m), roll, pitch, yaw (rad); for a camera, of its body (x
    # forward, z up). All zeros: take it from tf. (a list of 6 numbers from -1000 to 1000)
    mounting: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    # How long a frame may wait for its transform. (a number from 0 to 2000)
    tf_wait_ms: 200.0
    # The side of the elevation map, which is centred on the robot, in metres. (a number from 1 to
    # 500)
    map_size: 20.0
    # The side of one cell of the elevation map, in metres. (a number from 0.01 to 2)
    map_resolution: 0.1
    # Points nearer to their sensor than this, in metres, are omitted from ~/obstacles, ~/scan and
    # the map. 0 is off. (a number from 0 to 1000)
    min_range: 0.0
    # As min_range, for points that are farther. 0 is off. (a number from 0 to 10000)
    max_range: 0.0
    # As min_range, for points that are higher above the local ground. 0 is off for ~/obstacles;
    # ~/scan and the map then omit ceilings above 1.9 m, or 0.5 m above the sensor if that is
    # higher. (a number from 0 to 1000)
    max_obstacle_height: 0.0
    # Gives step_height, max_slope_deg and grass_height where they are -1: road 0.1, 20, 0; indoor
    # 0.05, 12, 0; off_road 0.2, 30, 0.4. (one of road, indoor, off_road)
    preset: "road"
    # The highest step that is still ground, in metres. (a number from -1 to 1)
    step_height: -1.0
    # The smallest descent that is a drop, in metres. -1 is 1.5 times step_height. (a number from -1
    # to 2)
    drop_height: -1.0
    # The steepest slope that is still ground. (a number from -1 to 45)
    max_slope_deg: -1.0
    # How much higher, in metres, points may be ground where it is rough all over, as in grass.
    # Lower obstacles hide there. 0 is off. (a number from -1 to 1)
    grass_height: -1.0
    # The height of base_frame's origin above the floor, in metres. -1 allows 0 to 0.6. (a number
    # from -1 to 10)
    base_height: -1.0
    # Fit one plane to the whole scan, for flat floors.
    single_plane: false
    # The up direction in the cloud's frame. All zeros: by the mounting, or else +z.
    up: [0.0, 0.0, 0.0]
    # The robot's own body, whose points are invalid: lowest x, y, z, then highest x, y, z, in
    # metres. In base_frame if the mounting is known, or else in the cloud's frame. (a list of 6
    # numbers from -100 to 100)
    body_box: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    # RANSAC trials for a whole scan. (an integer from 1 to 10000000)
    max_trials: 10000
    # The probability of an all-inlier sample at which a plane search stops. (a number from 0.5 to
    # 0.999999)
    confidence: 0.99
    # Seeds every scan's searches. (an integer from 0 to 2147483647)
    seed: 0
    # The continuous frame of any odometry in tf, for deskewing and the map.
    odom_frame: "odom"
    # Compensate the motion during a sweep, if the cloud has per-point times, tf has the pose, and
    # the driver has not done so.
    deskew: true
    # Thin ~/obstacles to one point in each cube of this side, in metres. 0 is off. (a number from 0
    # to 10)
    voxel_size: 0.0
    # The cloud topics of further sensors to merge. Each needs its mounting in tf.
    extra_points: []
    # Configure and activate at start-up. Turn it off under a lifecycle manager.
    autostart: true
    # The namespace of the topics tf and tf_static, such as /robot1, or / for the global ones.
    # Empty: detect it.
    tf_namespace: ""

/**/visual_odometry:
  ros__parameters:
    # The maximum number of RANSAC trials in one frame. (an integer from 1 to 1000000)
    max_trials: 1000
    # The requested probability that RANSAC finds the pose. (a number from 0.5 to 0.999999)
    confidence: 0.99
    # Seed of the sampling, mixed with the frame's number. (an integer from 0 to 2147483647)
    seed: 0
    # A frame with fewer inliers gets no visual pose. (an integer from 6 to 1000)
    min_inliers: 12
    # Metres from the ground up to a single camera, which gives it scale; 0 if unknown. (a number
    # from 0 to 100)
    camera_height: 0.0
    # Hold the base's height, roll and pitch at zero.
    planar: false
    # rad/s/sqrt(Hz). Noise that the samples show to be larger is used instead. (a number from 1e-06
    # to 1)
    gyroscope_noise_density: 0.0003
    # m/s^2/sqrt(Hz). Noise that the samples show to be larger is used instead. (a number from 1e-05
    # to 10)
    accelerometer_noise_density: 0.01
    # rad/s^2/sqrt(Hz): the drift of the gyroscope's bias. (a number from 1e-07 to 0.1)
    gyroscope_random_walk: 3e-05
    # m/s^3/sqrt(Hz): the drift of the accelerometer's bias. (a number from 1e-06 to 1)
    accelerometer_random_walk: 0.002
    # The maximum number of tracked features. (an integer from 30 to 2000)
    max_features: 200
    # Metres; smaller depths are ignored, and limit the stereo search. (a number from 0.001 to 1000)
    min_depth: 0.1
    # Metres; larger depths from a depth image or a lidar are ignored. (a number from 0.01 to 10000)
    max_depth: 200.0
    # Time budget of a complete frame. 0 is off. -1 is 80 % of the period between input stamps (at
    # least 10 ms) in a live node, and off in replay. (a number from -1 to 60000)
    deadline_ms: -1.0
    # Warn when the inlier fraction falls below this fraction of its baseline. (a number from 0 to
    # 1)
    warning_share: 0.7
    # The robot's base: x forward, z up.
    base_frame: "base_link"
    # The sensor in base_frame as x, y, z (m), roll, pitch, yaw (rad); for a camera, of its body (x
    # forward, z up). All zeros: take it from tf. (a list of 6 numbers from -1000 to 1000)
    mounting: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    # How long a frame may wait for its transform. (a number from 0 to 2000)
    tf_wait_ms: 200.0
    # Whether the images are raw or rectified. auto: rectified if the topic's name has 'rect', until
    # the images show otherwise. (one of auto, raw, rectified)
    images: "auto"
    # Metres for each unit of integer depth. (a number from 1e-06 to 1)
    depth_scale: 0.001
    # An image file that is black where features must not be detected; or empty.
    mask: ""
    # The maximum difference between the stamps of one frame, up to half a period. 0: 10 ms for a
    # right image, 25 ms for depth and 50 ms for a lidar. (a number from 0 to 1000)
    sync_tolerance_ms: 0.0
    # The source of tracks and depth. (one of stereo, rgbd, lidar, mono, features)
    mode: "stereo"
    # The frame of the poses.
    odom_frame: "odom"
    # Publish odom_frame -> the top of base_frame's static tf chain, unless another node publishes a
    # parent of that frame.
    publish_tf: true
    # In lidar mode, like `mounting` but for the lidar. (a list of 6 numbers from -1000 to 1000)
    lidar_mounting: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    # Like `mounting`, for the frame of the IMU's messages. (a list of 6 numbers from -1000 to 1000)
    imu_mounting: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    # In lidar mode, correct a cloud with per-point times for the robot's motion.
    deskew: true
    # Build a map, close loops, relocalise, and publish map_frame -> odom_frame.
    loop_closure: false
    # The frame of ~/map_pose.
    map_frame: "map"
    # The map to localise in, if the file exists, and the path that ~/save_map writes. Setting it
    # implies loop_closure.
    map_file: ""
    # Configure and activate at start-up. Turn it off under a lifecycle manager.
    autostart: true
    # The namespace of the topics tf and tf_static, such as /robot1, or / for the global ones.
    # Empty: detect it.
    tf_namespace: ""

/**/feature_tracker:
  ros__parameters:
    # The maximum number of tracked features. (an integer from 30 to 2000)
    max_features: 200
    # Metres; smaller depths are ignored, and limit the stereo search. (a number from 0.001 to 1000)
    min_depth: 0.1
    # Metres; larger depths from a depth image or a lidar are ignored. (a number from 0.01 to 10000)
    max_depth: 200.0
    # Time budget of a complete frame. 0 is off. -1 is 80 % of the period between input stamps (at
    # least 10 ms) in a live node, and off in replay. (a number from -1 to 60000)
    deadline_ms: -1.0
    # Warn when the inlier fraction falls below this fraction of its baseline. (a number from 0 to
    # 1)
    warning_share: 0.7
    # Whether the images are raw or rectified. auto: rectified if the topic's name has 'rect', until
    # the images show otherwise. (one of auto, raw, rectified)
    images: "auto"
    # Metres for each unit of integer depth. (a number from 1e-06 to 1)
    depth_scale: 0.001
    # An image file that is black where features must not be detected; or empty.
    mask: ""
    # The maximum difference between the stamps of one frame, up to half a period. 0: 10 ms for a
    # right image, 25 ms for depth and 50 ms for a lidar. (a number from 0 to 1000)
    sync_tolerance_ms: 0.0
    # Configure and activate at start-up. Turn it off under a lifecycle manager.
    autostart: true
    # The namespace of the topics tf and tf_static, such as /robot1, or / for the global ones.
    # Empty: detect it.
    tf_namespace: ""
