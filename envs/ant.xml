<!-- The AntMaze robot with the dynamics that D4RL's data was recorded under.

     Masses: before MuJoCo 2.1.1 a capsule weighed as much as a centred cylinder longer by one
     radius. So the capsules ("limb") are weightless, and such cylinders ("mass") give the inertia;
     the compiler then discards them.

     Margins: MuJoCo adds the margins of the two geoms in a contact. D4RL's is 0.01 in all, so the
     floor and the walls carry it and the ant has none.

     Walls are added by fastfocus/physics/robot.py. -->
<mujoco model="ant">
  <compiler angle="degree" discardvisual="true"/>
  <option timestep="0.02" integrator="RK4" cone="pyramidal" jacobian="dense" iterations="4" ls_iterations="4">
    <flag autoreset="disable" island="disable" sensor="disable"/>
  </option>

  <default>
    <joint armature="1" damping="1"/>
    <motor gear="30" ctrlrange="-1 1"/>
    <geom condim="3" friction="1 0.5 0.5" solref="0.02 1" solimp="0.8 0.8 0.01" density="5"
          contype="1" conaffinity="0" rgba="0.8 0.6 0.4 1"/>
    <default class="limb">
      <geom type="capsule" size="0.08" density="0"/>
    </default>
    <default class="mass">
      <geom type="cylinder" size="0.08" contype="0"/>
    </default>
    <default class="scenery">
      <geom contype="0" conaffinity="1" margin="0.01" rgba="0.6 0.65 0.7 1"/>
    </default>
  </default>

  <worldbody>
    <geom name="floor" class="scenery" type="plane" size="60 60 1" rgba="0.9 0.9 0.88 1"/>
    <body name="torso" pos="0 0 0.75">
      <freejoint name="root"/>
      <geom name="torso" type="sphere" size="0.25"/>
      <body name="root_1">
        <geom name="root_1" class="limb" fromto="0 0 0 0.2 0.2 0"/>
        <geom class="mass" fromto="-0.0282843 -0.0282843 0 0.2282843 0.2282843 0"/>
        <body name="thigh_1" pos="0.2 0.2 0">
          <joint name="hip_1" axis="0 0 1" range="-30 30"/>
          <geom name="thigh_1" class="limb" fromto="0 0 0 0.2 0.2 0"/>
          <geom class="mass" fromto="-0.0282843 -0.0282843 0 0.2282843 0.2282843 0"/>
          <body name="shin_1" pos="0.2 0.2 0">
            <joint name="ankle_1" axis="-1 1 0" range="30 70"/>
            <geom name="shin_1" class="limb" fromto="0 0 0 0.4 0.4 0"/>
            <geom class="mass" fromto="-0.0282843 -0.0282843 0 0.4282843 0.4282843 0"/>
          </body>
        </body>
      </body>
      <body name="root_2">
        <geom name="root_2" class="limb" fromto="0 0 0 -0.2 0.2 0"/>
        <geom class="mass" fromto="0.0282843 -0.0282843 0 -0.2282843 0.2282843 0"/>
        <body name="thigh_2" pos="-0.2 0.2 0">
          <joint name="hip_2" axis="0 0 1" range="-30 30"/>
          <geom name="thigh_2" class="limb" fromto="0 0 0 -0.2 0.2 0"/>
          <geom class="mass" fromto="0.0282843 -0.0282843 0 -0.2282843 0.2282843 0"/>
          <body name="shin_2" pos="-0.2 0.2 0">
            <joint name="ankle_2" axis="1 1 0" range="-70 -30"/>
            <geom name="shin_2" class="limb" fromto="0 0 0 -0.4 0.4 0"/>
            <geom class="mass" fromto="0.0282843 -0.0282843 0 -0.4282843 0.4282843 0"/>
          </body>
        </body>
      </body>
      <body name="root_3">
        <geom name="root_3" class="limb" fromto="0 0 0 -0.2 -0.2 0"/>
        <geom class="mass" fromto="0.0282843 0.0282843 0 -0.2282843 -0.2282843 0"/>
        <body name="thigh_3" pos="-0.2 -0.2 0">
          <joint name="hip_3" axis="0 0 1" range="-30 30"/>
          <geom name="thigh_3" class="limb" fromto="0 0 0 -0.2 -0.2 0"/>
          <geom class="mass" fromto="0.0282843 0.0282843 0 -0.2282843 -0.2282843 0"/>
          <body name="shin_3" pos="-0.2 -0.2 0">
            <joint name="ankle_3" axis="-1 1 0" range="-70 -30"/>
            <geom name="shin_3" class="limb" fromto="0 0 0 -0.4 -0.4 0"/>
            <geom class="mass" fromto="0.0282843 0.0282843 0 -0.4282843 -0.4282843 0"/>
          </body>
        </body>
      </body>
      <body name="root_4">
        <geom name="root_4" class="limb" fromto="0 0 0 0.2 -0.2 0"/>
        <geom class="mass" fromto="-0.0282843 0.0282843 0 0.2282843 -0.2282843 0"/>
        <body name="thigh_4" pos="0.2 -0.2 0">
          <joint name="hip_4" axis="0 0 1" range="-30 30"/>
          <geom name="thigh_4" class="limb" fromto="0 0 0 0.2 -0.2 0"/>
          <geom class="mass" fromto="-0.0282843 0.0282843 0 0.2282843 -0.2282843 0"/>
          <body name="shin_4" pos="0.2 -0.2 0">
            <joint name="ankle_4" axis="1 1 0" range="30 70"/>
            <geom name="shin_4" class="limb" fromto="0 0 0 0.4 -0.4 0"/>
            <geom class="mass" fromto="-0.0282843 0.0282843 0 0.4282843 -0.4282843 0"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="hip_4"/>
    <motor joint="ankle_4"/>
    <motor joint="hip_1"/>
    <motor joint="ankle_1"/>
    <motor joint="hip_2"/>
    <motor joint="ankle_2"/>
    <motor joint="hip_3"/>
    <motor joint="ankle_3"/>
  </actuator>
</mujoco>
