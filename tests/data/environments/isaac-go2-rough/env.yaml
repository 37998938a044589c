class_type: isaaclab.envs.manager_based_rl_env:ManagerBasedRLEnv
sim:
  device: cuda:0
  dt: 0.005
  gravity: !!python/tuple
  - 0.0
  - 0.0
  - -9.81
  physics_prim_path: /physicsScene
  physics_material:
    func: isaaclab.sim.spawners.materials.physics_materials:spawn_rigid_body_material
    static_friction: 1.0
    dynamic_friction: 1.0
    restitution: 0.0
    density: null
    compliant_contact_stiffness: null
    compliant_contact_damping: null
    compliant_contact_acceleration_spring: null
    friction_combine_mode: multiply
    restitution_combine_mode: multiply
    damping_combine_mode: null
    _usd_applied_schema: PhysxMaterialAPI
    _usd_field_exceptions: {}
    _usd_namespace: physxMaterial
  use_fabric: true
  render_interval: 4
  enable_scene_query_support: false
  use_newton_actuators: true
  physics:
    class_type: isaaclab_newton.physics.mjwarp_manager:NewtonMJWarpManager
    launcher_type: null
    deterministic: false
    num_substeps: 2
    collision_decimation: 0
    debug_mode: false
    use_cuda_graph: true
    deterministic_mode: not_guaranteed
    solver_cfg:
      class_type: isaaclab_newton.physics.mjwarp_manager:NewtonMJWarpManager
      solver_type: mujoco_warp
      njmax: 1000
      nconmax: 300
      iterations: 100
      ls_iterations: 50
      solver: newton
      integrator: implicitfast
      use_mujoco_cpu: false
      disable_contacts: false
      disable_sensors: false
      default_actuator_gear: null
      actuator_gears: null
      update_data_interval: 1
      save_to_mjcf: null
      impratio: 1.0
      cone: pyramidal
      ccd_iterations: 35
      enable_multiccd: false
      ls_parallel: false
      use_mujoco_contacts: false
      tolerance: 1.0e-06
    soft_contact_cfg: null
    collision_cfg:
      broad_phase: explicit
      reduce_contacts: true
      rigid_contact_max: null
      max_triangle_pairs: 2500000
      soft_contact_max: null
      soft_contact_margin: 0.01
      enable_rigid_soft_full_surface_contact: false
      requires_grad: null
      sdf_hydroelastic_config: null
    default_shape_cfg:
      margin: 0.0
      gap: 0.01
      ke: 160000.0
      kd: 1100.0
      mu: 1.0
    load_visual_shapes: null
    bvh_constructor_geometry: cubql
    bvh_constructor_scene: sah
    bvh_constructor_gaussian: cubql
  create_stage_in_memory: false
  logging_level: WARNING
  save_logs_to_file: true
  log_dir: null
  visualizer_cfgs: []
  default_visualizer_cfg: null
ui_window_class_type: isaaclab.envs.ui.manager_based_rl_env_window:ManagerBasedRLEnvWindow
seed: null
decimation: 4
scene:
  class_type: isaaclab.scene.interactive_scene:InteractiveScene
  num_envs: 4096
  env_spacing: 2.5
  lazy_sensor_update: true
  replicate_physics: true
  filter_collisions: true
  clone_in_fabric: false
  clone_cfg:
    clone_strategy: isaaclab.cloner.cloner_strategies:sequential
    clone_combinations: []
    clone_template: /World/envs/env_{}
    replicate_physics: true
  terrain:
    class_type: isaaclab.terrains.terrain_importer:TerrainImporter
    collision_group: -1
    prim_path: /World/ground
    num_envs: 1
    terrain_type: generator
    terrain_generator:
      class_type: isaaclab.terrains.terrain_generator:TerrainGenerator
      seed: null
      curriculum: true
      size: !!python/tuple
      - 8.0
      - 8.0
      border_width: 20.0
      border_height: 1.0
      num_rows: 10
      num_cols: 20
      color_scheme: none
      horizontal_scale: 0.1
      vertical_scale: 0.005
      slope_threshold: 0.75
      sub_terrains:
        pyramid_stairs:
          function: isaaclab.terrains.trimesh.mesh_terrains:pyramid_stairs_terrain
          proportion: 0.2
          size: !!python/tuple
          - 10.0
          - 10.0
          convert_to_heightfield: false
          flat_patch_sampling: null
          border_width: 1.0
          step_height_range: !!python/tuple
          - 0.025
          - 0.12
          step_width: 0.3
          platform_width: 3.0
          holes: false
        pyramid_stairs_inv:
          function: isaaclab.terrains.trimesh.mesh_terrains:inverted_pyramid_stairs_terrain
          proportion: 0.2
          size: !!python/tuple
          - 10.0
          - 10.0
          convert_to_heightfield: false
          flat_patch_sampling: null
          border_width: 1.0
          step_height_range: !!python/tuple
          - 0.025
          - 0.12
          step_width: 0.3
          platform_width: 3.0
          holes: false
        boxes:
          function: isaaclab.terrains.trimesh.mesh_terrains:random_grid_terrain
          proportion: 0.2
          size: !!python/tuple
          - 10.0
          - 10.0
          convert_to_heightfield: false
          flat_patch_sampling: null
          grid_width: 0.45
          grid_height_range: !!python/tuple
          - 0.025
          - 0.1
          platform_width: 2.0
          holes: false
        random_rough:
          function: isaaclab.terrains.height_field.hf_terrains:random_uniform_terrain
          proportion: 0.2
          size: !!python/tuple
          - 10.0
          - 10.0
          convert_to_heightfield: true
          flat_patch_sampling: null
          border_width: 0.25
          horizontal_scale: 0.1
          vertical_scale: 0.005
          slope_threshold: null
          noise_range: !!python/tuple
          - 0.01
          - 0.06
          noise_step: 0.01
          downsampled_scale: null
        hf_pyramid_slope:
          function: isaaclab.terrains.height_field.hf_terrains:pyramid_sloped_terrain
          proportion: 0.1
          size: !!python/tuple
          - 10.0
          - 10.0
          convert_to_heightfield: true
          flat_patch_sampling: null
          border_width: 0.25
          horizontal_scale: 0.1
          vertical_scale: 0.005
          slope_threshold: null
          slope_range: !!python/tuple
          - 0.0
          - 0.4
          platform_width: 2.0
          inverted: false
        hf_pyramid_slope_inv:
          function: isaaclab.terrains.height_field.hf_terrains:pyramid_sloped_terrain
          proportion: 0.1
          size: !!python/tuple
          - 10.0
          - 10.0
          convert_to_heightfield: true
          flat_patch_sampling: null
          border_width: 0.25
          horizontal_scale: 0.1
          vertical_scale: 0.005
          slope_threshold: null
          slope_range: !!python/tuple
          - 0.0
          - 0.4
          platform_width: 2.0
          inverted: true
      difficulty_range: !!python/tuple
      - 0.0
      - 1.0
      use_cache: false
      cache_dir: null
    usd_path: null
    env_spacing: null
    use_terrain_origins: true
    visual_material:
      func: isaaclab.sim.spawners.materials.visual_materials:spawn_from_mdl_file
      visible: true
      semantic_tags: null
      copy_from_source: true
      spawn_path: null
      mdl_path: null
      project_uvw: true
      albedo_brightness: null
      texture_scale: !!python/tuple
      - 0.25
      - 0.25
    physics_material:
      func: isaaclab.sim.spawners.materials.physics_materials:spawn_rigid_body_material
      static_friction: 1.0
      dynamic_friction: 1.0
      restitution: 0.0
      density: null
      compliant_contact_stiffness: null
      compliant_contact_damping: null
      compliant_contact_acceleration_spring: null
      friction_combine_mode: multiply
      restitution_combine_mode: multiply
      damping_combine_mode: null
      _usd_applied_schema: PhysxMaterialAPI
      _usd_field_exceptions: {}
      _usd_namespace: physxMaterial
    max_init_terrain_level: 5
    debug_vis: false
  robot:
    class_type: isaaclab.assets.articulation.articulation:Articulation
    cloning_contexts: null
    prim_path: '{ENV_REGEX_NS}/Robot'
    spawn:
      func: isaaclab.sim.spawners.from_files.from_files:spawn_from_usd
      visible: true
      semantic_tags: null
      copy_from_source: true
      spawn_path: null
      mass_props: null
      deformable_props: null
      volume_deformable_props: null
      surface_deformable_props: null
      mass_props_create_if_missing: false
      rigid_props:
        func: isaaclab.sim.schemas:apply_namespaced
        linear_damping: 0.0
        angular_damping: 0.0
        max_linear_velocity: 1000.0
        max_angular_velocity: 1000.0
        max_depenetration_velocity: 1.0
        max_contact_impulse: null
        enable_gyroscopic_forces: null
        retain_accelerations: false
        solver_position_iteration_count: null
        solver_velocity_iteration_count: null
        sleep_threshold: null
        stabilization_threshold: null
        disable_gravity: false
        _usd_applied_schema: PhysxRigidBodyAPI
        _usd_namespace: physxRigidBody
      collision_props: null
      activate_contact_sensors: true
      scale: null
      articulation_props:
      - func: isaaclab.sim.schemas:apply_namespaced
        articulation_enabled: null
        enabled_self_collisions: false
        solver_position_iteration_count: 4
        solver_velocity_iteration_count: 0
        sleep_threshold: null
        stabilization_threshold: null
        _usd_applied_schema: PhysxArticulationAPI
        _usd_namespace: physxArticulation
      - func: isaaclab.sim.schemas:apply_namespaced
        self_collision_enabled: false
        _usd_applied_schema: NewtonArticulationRootAPI
        _usd_namespace: newton
      articulation_props_create_if_missing: false
      fix_root_link: null
      fixed_tendons_props: null
      spatial_tendons_props: null
      joint_drive_props: null
      joint_drive_props_create_if_missing: false
      ensure_drives_exist: false
      visual_material_path: material
      visual_material: null
      visual_material_bindings: {}
      physics_material_path: material
      physics_material: null
      usd_path: null
      variants: null
      make_uninstanceable: false
    init_state:
      pos: !!python/tuple
      - 0.0
      - 0.0
      - 0.4
      rot: !!python/tuple
      - 0.0
      - 0.0
      - 0.0
      - 1.0
      lin_vel: !!python/tuple
      - 0.0
      - 0.0
      - 0.0
      ang_vel: !!python/tuple
      - 0.0
      - 0.0
      - 0.0
      joint_pos:
        .*L_hip_joint: 0.1
        .*R_hip_joint: -0.1
        F[L,R]_thigh_joint: 0.8
        R[L,R]_thigh_joint: 1.0
        .*_calf_joint: -1.5
      joint_vel:
        .*: 0.0
    collision_group: 0
    debug_vis: false
    disable_shape_checks: null
    articulation_root_prim_path: null
    soft_joint_pos_limit_factor: 0.9
    joint_ordering: null
    body_ordering: null
    actuators:
      base_legs:
        class_type: isaaclab.actuators.actuator_pd:DCMotor
        joint_names_expr:
        - .*_hip_joint
        - .*_thigh_joint
        - .*_calf_joint
        actuator_effort_limit:
          .*_hip_joint: 23.7
          .*_thigh_joint: 23.7
          .*_calf_joint: 45.43
        actuator_velocity_limit:
          .*_hip_joint: 30.1
          .*_thigh_joint: 30.1
          .*_calf_joint: 15.7
        joint_effort_limit: null
        joint_velocity_limit: null
        effort_limit_sim: null
        velocity_limit_sim: null
        stiffness: 25.0
        damping: 0.5
        armature: null
        friction: 0.0
        dynamic_friction: null
        viscous_friction: null
        effort_limit: null
        velocity_limit: null
        saturation_effort:
          .*_hip_joint: 23.7
          .*_thigh_joint: 23.7
          .*_calf_joint: 45.43
    actuator_value_resolution_debug_print: false
  height_scanner:
    class_type: isaaclab.sensors.ray_caster.ray_caster:RayCaster
    cloning_contexts: !!python/tuple []
    prim_path: '{ENV_REGEX_NS}/Robot/base'
    update_period: 0.02
    debug_vis: false
    spawn:
      func: isaaclab.sim.spawners.sensors.sensors:spawn_sensor_frame
      visible: true
      semantic_tags: null
      copy_from_source: true
      spawn_path: null
    mesh_prim_paths:
    - /World/ground
    offset:
      pos: !!python/tuple
      - 0.0
      - 0.0
      - 20.0
      rot: !!python/tuple
      - 0.0
      - 0.0
      - 0.0
      - 1.0
    ray_alignment: yaw
    pattern_cfg:
      func: isaaclab.sensors.ray_caster.patterns.patterns:grid_pattern
      resolution: 0.1
      size:
      - 1.6
      - 1.0
      direction: !!python/tuple
      - 0.0
      - 0.0
      - -1.0
      ordering: xy
    max_distance: 1000000.0
    global_world_only: true
    use_cuda_graph: true
    drift_range: !!python/tuple
    - 0.0
    - 0.0
    ray_cast_drift_range:
      x: !!python/tuple
      - 0.0
      - 0.0
      y: !!python/tuple
      - 0.0
      - 0.0
      z: !!python/tuple
      - 0.0
      - 0.0
    visualizer_cfg:
      prim_path: /Visuals/RayCaster
      markers:
        hit:
          func: isaaclab.sim.spawners.shapes.shapes:spawn_sphere
          visible: true
          semantic_tags: null
          copy_from_source: true
          spawn_path: null
          mass_props: null
          mass_props_create_if_missing: false
          rigid_props: null
          collision_props: null
          activate_contact_sensors: false
          visual_material_path: material
          visual_material:
            func: isaaclab.sim.spawners.materials.visual_materials:spawn_preview_surface
            visible: true
            semantic_tags: null
            copy_from_source: true
            spawn_path: null
            diffuse_color: !!python/tuple
            - 1.0
            - 0.0
            - 0.0
            emissive_color: !!python/tuple
            - 0.0
            - 0.0
            - 0.0
            roughness: 0.5
            metallic: 0.0
            opacity: 1.0
          physics_material_path: material
          physics_material: null
          radius: 0.02
      class_type: isaaclab.markers.visualization_markers:VisualizationMarkers
  contact_forces:
    class_type: isaaclab.sensors.contact_sensor.contact_sensor:ContactSensor
    cloning_contexts: !!python/tuple []
    prim_path: '{ENV_REGEX_NS}/Robot/[^/]*'
    update_period: 0.005
    debug_vis: false
    track_pose: false
    track_contact_points: false
    track_friction_forces: false
    max_contact_data_count_per_prim: null
    track_air_time: true
    force_threshold: null
    history_length: 3
    filter_prim_paths_expr: []
    sensor_shape_prim_expr: []
    filter_shape_prim_expr: []
    visualizer_cfg:
      prim_path: /Visuals/ContactSensor
      markers:
        contact:
          func: isaaclab.sim.spawners.shapes.shapes:spawn_sphere
          visible: true
          semantic_tags: null
          copy_from_source: true
          spawn_path: null
          mass_props: null
          mass_props_create_if_missing: false
          rigid_props: null
          collision_props: null
          activate_contact_sensors: false
          visual_material_path: material
          visual_material:
            func: isaaclab.sim.spawners.materials.visual_materials:spawn_preview_surface
            visible: true
            semantic_tags: null
            copy_from_source: true
            spawn_path: null
            diffuse_color: !!python/tuple
            - 1.0
            - 0.0
            - 0.0
            emissive_color: !!python/tuple
            - 0.0
            - 0.0
            - 0.0
            roughness: 0.5
            metallic: 0.0
            opacity: 1.0
          physics_material_path: material
          physics_material: null
          radius: 0.02
        no_contact:
          func: isaaclab.sim.spawners.shapes.shapes:spawn_sphere
          visible: false
          semantic_tags: null
          copy_from_source: true
          spawn_path: null
          mass_props: null
          mass_props_create_if_missing: false
          rigid_props: null
          collision_props: null
          activate_contact_sensors: false
          visual_material_path: material
          visual_material:
            func: isaaclab.sim.spawners.materials.visual_materials:spawn_preview_surface
            visible: true
            semantic_tags: null
            copy_from_source: true
            spawn_path: null
            diffuse_color: !!python/tuple
            - 0.0
            - 1.0
            - 0.0
            emissive_color: !!python/tuple
            - 0.0
            - 0.0
            - 0.0
            roughness: 0.5
            metallic: 0.0
            opacity: 1.0
          physics_material_path: material
          physics_material: null
          radius: 0.02
      class_type: isaaclab.markers.visualization_markers:VisualizationMarkers
    normal_force_visualizer_cfg:
      prim_path: /Visuals/ContactSensor
      markers:
        arrow:
          func: isaaclab.sim.spawners.from_files.from_files:spawn_from_usd
          visible: true
          semantic_tags: null
          copy_from_source: true
          spawn_path: null
          mass_props: null
          deformable_props: null
          volume_deformable_props: null
          surface_deformable_props: null
          mass_props_create_if_missing: false
          rigid_props: null
          collision_props: null
          activate_contact_sensors: false
          scale: !!python/tuple
          - 0.04
          - 0.04
          - 0.2
          articulation_props: null
          articulation_props_create_if_missing: false
          fix_root_link: null
          fixed_tendons_props: null
          spatial_tendons_props: null
          joint_drive_props: null
          joint_drive_props_create_if_missing: false
          ensure_drives_exist: false
          visual_material_path: material
          visual_material:
            func: isaaclab.sim.spawners.materials.visual_materials:spawn_preview_surface
            visible: true
            semantic_tags: null
            copy_from_source: true
            spawn_path: null
            diffuse_color: !!python/tuple
            - 0.0
            - 0.0
            - 1.0
            emissive_color: !!python/tuple
            - 0.0
            - 0.0
            - 0.0
            roughness: 0.5
            metallic: 0.0
            opacity: 1.0
          visual_material_bindings: {}
          physics_material_path: material
          physics_material: null
          usd_path: null
          variants: null
          make_uninstanceable: false
      class_type: isaaclab.markers.visualization_markers:VisualizationMarkers
    friction_force_visualizer_cfg:
      prim_path: /Visuals/ContactSensor
      markers:
        arrow:
          func: isaaclab.sim.spawners.from_files.from_files:spawn_from_usd
          visible: true
          semantic_tags: null
          copy_from_source: true
          spawn_path: null
          mass_props: null
          deformable_props: null
          volume_deformable_props: null
          surface_deformable_props: null
          mass_props_create_if_missing: false
          rigid_props: null
          collision_props: null
          activate_contact_sensors: false
          scale: !!python/tuple
          - 0.04
          - 0.04
          - 0.2
          articulation_props: null
          articulation_props_create_if_missing: false
          fix_root_link: null
          fixed_tendons_props: null
          spatial_tendons_props: null
          joint_drive_props: null
          joint_drive_props_create_if_missing: false
          ensure_drives_exist: false
          visual_material_path: material
          visual_material:
            func: isaaclab.sim.spawners.materials.visual_materials:spawn_preview_surface
            visible: true
            semantic_tags: null
            copy_from_source: true
            spawn_path: null
            diffuse_color: !!python/tuple
            - 1.0
            - 0.0
            - 0.0
            emissive_color: !!python/tuple
            - 0.0
            - 0.0
            - 0.0
            roughness: 0.5
            metallic: 0.0
            opacity: 1.0
          visual_material_bindings: {}
          physics_material_path: material
          physics_material: null
          usd_path: null
          variants: null
          make_uninstanceable: false
      class_type: isaaclab.markers.visualization_markers:VisualizationMarkers
    force_visualization_scale: 0.01
  sky_light:
    class_type: isaaclab.assets.asset:Asset
    cloning_contexts: null
    prim_path: /World/skyLight
    spawn:
      func: isaaclab.sim.spawners.lights.lights:spawn_light
      visible: true
      semantic_tags: null
      copy_from_source: true
      spawn_path: null
      prim_type: DomeLight
      color: !!python/tuple
      - 1.0
      - 1.0
      - 1.0
      enable_color_temperature: false
      color_temperature: 6500.0
      normalize: false
      exposure: 0.0
      intensity: 750.0
      texture_file: null
      texture_format: automatic
      visible_in_primary_ray: true
    init_state:
      pos: !!python/tuple
      - 0.0
      - 0.0
      - 0.0
      rot: !!python/tuple
      - 0.0
      - 0.0
      - 0.0
      - 1.0
    collision_group: 0
    debug_vis: false
    disable_shape_checks: null
recorders:
  dataset_file_handler_class_type: isaaclab.utils.datasets.hdf5_dataset_file_handler:HDF5DatasetFileHandler
  dataset_export_dir_path: null
  dataset_filename: dataset
  dataset_export_mode: 1
  export_in_record_pre_reset: true
  export_in_close: false
  dataset_compression: true
observations:
  policy:
    concatenate_terms: true
    concatenate_dim: -1
    enable_corruption: true
    history_length: null
    flatten_history_dim: true
    history_order: term
    base_lin_vel:
      func: isaaclab.envs.mdp.observations:base_lin_vel
      params: {}
      modifiers: null
      noise:
        func: isaaclab.utils.noise.noise_model:uniform_noise
        operation: add
        n_min: -0.1
        n_max: 0.1
      clip: null
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
    base_ang_vel:
      func: isaaclab.envs.mdp.observations:base_ang_vel
      params: {}
      modifiers: null
      noise:
        func: isaaclab.utils.noise.noise_model:uniform_noise
        operation: add
        n_min: -0.2
        n_max: 0.2
      clip: null
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
    projected_gravity:
      func: isaaclab.envs.mdp.observations:projected_gravity
      params: {}
      modifiers: null
      noise:
        func: isaaclab.utils.noise.noise_model:uniform_noise
        operation: add
        n_min: -0.05
        n_max: 0.05
      clip: null
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
    velocity_commands:
      func: isaaclab.envs.mdp.observations:generated_commands
      params:
        command_name: base_velocity
      modifiers: null
      noise: null
      clip: null
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
    joint_pos:
      func: isaaclab.envs.mdp.observations:joint_pos_rel
      params: {}
      modifiers: null
      noise:
        func: isaaclab.utils.noise.noise_model:uniform_noise
        operation: add
        n_min: -0.01
        n_max: 0.01
      clip: null
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
    joint_vel:
      func: isaaclab.envs.mdp.observations:joint_vel_rel
      params: {}
      modifiers: null
      noise:
        func: isaaclab.utils.noise.noise_model:uniform_noise
        operation: add
        n_min: -1.5
        n_max: 1.5
      clip: null
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
    actions:
      func: isaaclab.envs.mdp.observations:last_action
      params: {}
      modifiers: null
      noise: null
      clip: null
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
    height_scan:
      func: isaaclab.envs.mdp.observations:height_scan
      params:
        sensor_cfg:
          name: height_scanner
          joint_names: null
          joint_ids: !!python/object/apply:builtins.slice
          - null
          - null
          - null
          fixed_tendon_names: null
          fixed_tendon_ids: !!python/object/apply:builtins.slice
          - null
          - null
          - null
          body_names: null
          body_ids: !!python/object/apply:builtins.slice
          - null
          - null
          - null
          object_collection_names: null
          object_collection_ids: !!python/object/apply:builtins.slice
          - null
          - null
          - null
          preserve_order: false
      modifiers: null
      noise:
        func: isaaclab.utils.noise.noise_model:uniform_noise
        operation: add
        n_min: -0.1
        n_max: 0.1
      clip: !!python/tuple
      - -1.0
      - 1.0
      scale: null
      delay_min_lag: 0
      delay_max_lag: 0
      delay_hold_prob: 1.0
      history_length: 0
      flatten_history_dim: true
actions:
  joint_pos:
    class_type: isaaclab.envs.mdp.actions.joint_actions:JointPositionAction
    asset_name: robot
    debug_vis: false
    clip: null
    joint_names:
    - .*
    scale: 0.25
    offset: 0.0
    preserve_order: false
    use_default_offset: true
events:
  physics_material:
    func: isaaclab.envs.mdp.events:randomize_rigid_body_material
    params:
      asset_cfg:
        name: robot
        joint_names: null
        joint_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        fixed_tendon_names: null
        fixed_tendon_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        body_names: .*
        body_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        object_collection_names: null
        object_collection_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        preserve_order: false
      static_friction_range: !!python/tuple
      - 0.8
      - 0.8
      dynamic_friction_range: !!python/tuple
      - 0.6
      - 0.6
      restitution_range: !!python/tuple
      - 0.0
      - 0.0
      num_buckets: 64
    mode: startup
    interval_range_s: null
    is_global_time: false
    resample_interval_on_reset: true
    min_step_count_between_reset: 0
  add_base_mass:
    func: isaaclab.envs.mdp.events:randomize_rigid_body_mass
    params:
      asset_cfg:
        name: robot
        joint_names: null
        joint_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        fixed_tendon_names: null
        fixed_tendon_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        body_names: base
        body_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        object_collection_names: null
        object_collection_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        preserve_order: false
      mass_distribution_params: !!python/tuple
      - 0.8
      - 1.25
      operation: scale
      distribution: log_uniform
    mode: startup
    interval_range_s: null
    is_global_time: false
    resample_interval_on_reset: true
    min_step_count_between_reset: 0
  base_com:
    func: isaaclab.envs.mdp.events:randomize_rigid_body_com
    params:
      asset_cfg:
        name: robot
        joint_names: null
        joint_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        fixed_tendon_names: null
        fixed_tendon_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        body_names: base
        body_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        object_collection_names: null
        object_collection_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        preserve_order: false
      com_range:
        x: !!python/tuple
        - -0.05
        - 0.05
        y: !!python/tuple
        - -0.05
        - 0.05
        z: !!python/tuple
        - -0.01
        - 0.01
    mode: startup
    interval_range_s: null
    is_global_time: false
    resample_interval_on_reset: true
    min_step_count_between_reset: 0
  base_external_force_torque:
    func: isaaclab.envs.mdp.events:apply_external_force_torque
    params:
      asset_cfg:
        name: robot
        joint_names: null
        joint_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        fixed_tendon_names: null
        fixed_tendon_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        body_names: base
        body_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        object_collection_names: null
        object_collection_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        preserve_order: false
      force_range: !!python/tuple
      - 0.0
      - 0.0
      torque_range: !!python/tuple
      - -0.0
      - 0.0
    mode: reset
    interval_range_s: null
    is_global_time: false
    resample_interval_on_reset: true
    min_step_count_between_reset: 0
  reset_base:
    func: isaaclab.envs.mdp.events:reset_root_state_uniform
    params:
      pose_range:
        x: !!python/tuple
        - -0.5
        - 0.5
        y: !!python/tuple
        - -0.5
        - 0.5
        yaw: !!python/tuple
        - -3.14
        - 3.14
      velocity_range:
        x: !!python/tuple
        - -0.5
        - 0.5
        y: !!python/tuple
        - -0.5
        - 0.5
        z: !!python/tuple
        - -0.5
        - 0.5
        roll: !!python/tuple
        - -0.5
        - 0.5
        pitch: !!python/tuple
        - -0.5
        - 0.5
        yaw: !!python/tuple
        - -0.5
        - 0.5
    mode: reset
    interval_range_s: null
    is_global_time: false
    resample_interval_on_reset: true
    min_step_count_between_reset: 0
  reset_robot_joints:
    func: isaaclab.envs.mdp.events:reset_joints_by_scale
    params:
      position_range: !!python/tuple
      - 0.5
      - 1.5
      velocity_range: !!python/tuple
      - 0.0
      - 0.0
    mode: reset
    interval_range_s: null
    is_global_time: false
    resample_interval_on_reset: true
    min_step_count_between_reset: 0
  push_robot:
    func: isaaclab.envs.mdp.events:push_by_setting_velocity
    params:
      velocity_range:
        x: !!python/tuple
        - -0.5
        - 0.5
        y: !!python/tuple
        - -0.5
        - 0.5
    mode: interval
    interval_range_s: !!python/tuple
    - 10.0
    - 15.0
    is_global_time: false
    resample_interval_on_reset: true
    min_step_count_between_reset: 0
rerender_on_reset: false
num_rerenders_on_reset: 0
wait_for_textures: true
xr: null
teleop_devices:
  devices: {}
isaac_teleop: null
export_io_descriptors: false
log_dir: null
video_recorders: []
viewer:
  eye: !!python/tuple
  - 7.5
  - 7.5
  - 7.5
  lookat: !!python/tuple
  - 0.0
  - 0.0
  - 0.0
  cam_prim_path: /OmniverseKit_Persp
  resolution: !!python/tuple
  - 1280
  - 720
  origin_type: world
  env_index: 0
  asset_name: null
  body_name: null
is_finite_horizon: false
compute_final_obs: false
episode_length_s: 20.0
rewards:
  track_lin_vel_xy_exp:
    func: isaaclab.envs.mdp.rewards:track_lin_vel_xy_exp
    params:
      command_name: base_velocity
      std: 0.5
    weight: 1.5
  track_ang_vel_z_exp:
    func: isaaclab.envs.mdp.rewards:track_ang_vel_z_exp
    params:
      command_name: base_velocity
      std: 0.5
    weight: 0.75
  lin_vel_z_l2:
    func: isaaclab.envs.mdp.rewards:lin_vel_z_l2
    params: {}
    weight: -2.0
  ang_vel_xy_l2:
    func: isaaclab.envs.mdp.rewards:ang_vel_xy_l2
    params: {}
    weight: -0.05
  dof_torques_l2:
    func: isaaclab.envs.mdp.rewards:joint_torques_l2
    params: {}
    weight: -0.0002
  dof_acc_l2:
    func: isaaclab.envs.mdp.rewards:joint_acc_l2
    params: {}
    weight: -2.5e-07
  action_rate_l2:
    func: isaaclab.envs.mdp.rewards:action_rate_l2
    params: {}
    weight: -0.005
  feet_air_time:
    func: isaaclab_tasks.core.velocity.mdp.rewards:feet_air_time
    params:
      sensor_cfg:
        name: contact_forces
        joint_names: null
        joint_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        fixed_tendon_names: null
        fixed_tendon_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        body_names: .*_foot
        body_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        object_collection_names: null
        object_collection_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        preserve_order: false
      command_name: base_velocity
      threshold: 0.5
    weight: 0.01
  undesired_contacts: null
  flat_orientation_l2:
    func: isaaclab.envs.mdp.rewards:flat_orientation_l2
    params: {}
    weight: 0.0
  dof_pos_limits:
    func: isaaclab.envs.mdp.rewards:joint_pos_limits
    params: {}
    weight: 0.0
  base_height_l2:
    func: isaaclab.envs.mdp.rewards:base_height_l2
    params:
      target_height: 0.4
      sensor_cfg:
        name: height_scanner
        joint_names: null
        joint_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        fixed_tendon_names: null
        fixed_tendon_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        body_names: null
        body_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        object_collection_names: null
        object_collection_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        preserve_order: false
    weight: -30.0
terminations:
  time_out:
    func: isaaclab.envs.mdp.terminations:time_out
    params: {}
    time_out: true
  base_contact:
    func: isaaclab.envs.mdp.terminations:illegal_contact
    params:
      sensor_cfg:
        name: contact_forces
        joint_names: null
        joint_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        fixed_tendon_names: null
        fixed_tendon_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        body_names: base
        body_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        object_collection_names: null
        object_collection_ids: !!python/object/apply:builtins.slice
        - null
        - null
        - null
        preserve_order: false
      threshold: 1.0
    time_out: false
curriculum:
  terrain_levels:
    func: isaaclab_tasks.core.velocity.mdp.curriculums:terrain_levels_vel
    params: {}
commands:
  base_velocity:
    class_type: isaaclab.envs.mdp.commands.velocity_command:UniformVelocityCommand
    resampling_time_range: !!python/tuple
    - 10.0
    - 10.0
    debug_vis: true
    cmd_kind: null
    element_names: null
    asset_name: robot
    heading_command: true
    heading_control_stiffness: 0.5
    rel_standing_envs: 0.02
    rel_heading_envs: 1.0
    ranges:
      lin_vel_x: !!python/tuple
      - -1.0
      - 1.0
      lin_vel_y: !!python/tuple
      - -1.0
      - 1.0
      ang_vel_z: !!python/tuple
      - -1.0
      - 1.0
      heading: !!python/tuple
      - -3.141592653589793
      - 3.141592653589793
    vel_xy_success_threshold: 0.5
    vel_yaw_success_threshold: 0.4
    marker_pos_offset: !!python/tuple
    - 0.0
    - 0.0
    - 0.5
    goal_vel_visualizer_cfg:
      prim_path: /Visuals/Command/velocity_goal
      markers:
        arrow:
          func: isaaclab.sim.spawners.from_files.from_files:spawn_from_usd
          visible: true
          semantic_tags: null
          copy_from_source: true
          spawn_path: null
          mass_props: null
          deformable_props: null
          volume_deformable_props: null
          surface_deformable_props: null
          mass_props_create_if_missing: false
          rigid_props: null
          collision_props: null
          activate_contact_sensors: false
          scale: !!python/tuple
          - 0.5
          - 0.5
          - 0.5
          articulation_props: null
          articulation_props_create_if_missing: false
          fix_root_link: null
          fixed_tendons_props: null
          spatial_tendons_props: null
          joint_drive_props: null
          joint_drive_props_create_if_missing: false
          ensure_drives_exist: false
          visual_material_path: material
          visual_material:
            func: isaaclab.sim.spawners.materials.visual_materials:spawn_preview_surface
            visible: true
            semantic_tags: null
            copy_from_source: true
            spawn_path: null
            diffuse_color: !!python/tuple
            - 0.0
            - 1.0
            - 0.0
            emissive_color: !!python/tuple
            - 0.0
            - 0.0
            - 0.0
            roughness: 0.5
            metallic: 0.0
            opacity: 1.0
          visual_material_bindings: {}
          physics_material_path: material
          physics_material: null
          usd_path: null
          variants: null
          make_uninstanceable: false
      class_type: isaaclab.markers.visualization_markers:VisualizationMarkers
    current_vel_visualizer_cfg:
      prim_path: /Visuals/Command/velocity_current
      markers:
        arrow:
          func: isaaclab.sim.spawners.from_files.from_files:spawn_from_usd
          visible: true
          semantic_tags: null
          copy_from_source: true
          spawn_path: null
          mass_props: null
          deformable_props: null
          volume_deformable_props: null
          surface_deformable_props: null
          mass_props_create_if_missing: false
          rigid_props: null
          collision_props: null
          activate_contact_sensors: false
          scale: !!python/tuple
          - 0.5
          - 0.5
          - 0.5
          articulation_props: null
          articulation_props_create_if_missing: false
          fix_root_link: null
          fixed_tendons_props: null
          spatial_tendons_props: null
          joint_drive_props: null
          joint_drive_props_create_if_missing: false
          ensure_drives_exist: false
          visual_material_path: material
          visual_material:
            func: isaaclab.sim.spawners.materials.visual_materials:spawn_preview_surface
            visible: true
            semantic_tags: null
            copy_from_source: true
            spawn_path: null
            diffuse_color: !!python/tuple
            - 0.0
            - 0.0
            - 1.0
            emissive_color: !!python/tuple
            - 0.0
            - 0.0
            - 0.0
            roughness: 0.5
            metallic: 0.0
            opacity: 1.0
          visual_material_bindings: {}
          physics_material_path: material
          physics_material: null
          usd_path: null
          variants: null
          make_uninstanceable: false
      class_type: isaaclab.markers.visualization_markers:VisualizationMarkers
